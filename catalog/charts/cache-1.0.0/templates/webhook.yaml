{{- /* The certificate is generated once. Later renderings look it up. */}}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace "cache-webhook").data }}
{{- if not $tls }}
{{- $host := printf "cache-webhook.%s.svc" .Release.Namespace }}
{{- $new := genSelfSignedCert $host nil (list $host) 3650 }}
{{- $tls = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: cache-webhook
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: cache-webhook
spec:
  selector: {app.kubernetes.io/name: cache-operator}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: cache-webhook
webhooks:
  - name: validate.caches.example.oplift.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      caBundle: {{ get $tls "tls.crt" }}
      service:
        name: cache-webhook
        namespace: {{ .Release.Namespace }}
        path: /validate
    rules:
      - {apiGroups: [example.oplift.dev], apiVersions: [v1alpha1], resources: [caches], operations: [CREATE, UPDATE]}
