apiVersion: apps/v1
kind: Deployment
metadata:
  name: oplift
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: oplift
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: oplift
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oplift
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: oplift
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          {{- $repository := required "set image.repository to where `cargo xtask image` pushed oplift" .Values.image.repository }}
          {{- if .Values.image.digest }}
          image: {{ print $repository "@" .Values.image.digest | quote }}
          {{- else }}
          image: {{ print $repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- end }}
          args:
            - controller
            - --health-address=0.0.0.0:8081
            - --cache-dir=/var/cache/oplift
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: OPLIFT_NAMESPACE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
            - name: OPLIFT_CACHE_SIZE
              value: {{ quote .Values.cache.size }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: health
              containerPort: 8081
          livenessProbe:
            httpGet:
              port: health
              path: /healthz
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              port: health
              path: /readyz
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /var/cache/oplift
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: cache
          emptyDir:
            sizeLimit: {{ .Values.cache.volumeSizeLimit }}
        - name: tmp
          emptyDir: {}
