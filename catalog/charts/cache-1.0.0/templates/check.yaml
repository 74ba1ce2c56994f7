# Ends once the API server reaches the operator's webhook.
apiVersion: batch/v1
kind: Job
metadata:
  name: cache-check
  annotations:
    helm.sh/hook: post-install,post-upgrade
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: cache-operator
      restartPolicy: Never
      containers:
        - name: check
          image: {{ .Values.image }}:{{ .Chart.AppVersion }}
          args: [check]
