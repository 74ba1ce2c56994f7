apiVersion: apps/v1
kind: Deployment
metadata:
  name: oplift
  namespace: oplift-system
  labels:
    app.kubernetes.io/name: oplift
spec:
  # More replicas are safe: they elect a leader, and the others stand by.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: oplift
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oplift
    spec:
      serviceAccountName: oplift
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: oplift
          args:
            - controller
            - --health-address=0.0.0.0:8081
            - --cache-dir=/var/cache/oplift
            - --log-format=json
          env:
            - name: OPLIFT_NAMESPACE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
            - name: OPLIFT_CACHE_SIZE
              value: 1Gi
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
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              # Four runs of Helm may take 768Mi each, beside the controller.
              memory: 4Gi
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
        # The cache is disposable: all state is in the Kubernetes API.
        - name: cache
          emptyDir:
            # The kubelet evicts the pod above this size. Keep it well above OPLIFT_CACHE_SIZE,
            # which running downloads and recently used entries may exceed.
            sizeLimit: 4Gi
        - name: tmp
          emptyDir: {}
