{{- if .Values.pipelines }}
# With the replicas' credentials, each pipeline must fit the database and the brokers, and must not be paused.
apiVersion: v1
kind: Pod
metadata:
  {{- include "counterfoil.metadata" (dict "root" . "component" "test" "suffix" "-test" "labels" (include "counterfoil.podLabels" (dict "root" .) | fromYaml)) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 120
  {{- $pod := dict "root" . "configMap" (include "counterfoil.name" .) "serviceAccount" (include "counterfoil.serviceAccount" .) }}
  {{- include "counterfoil.pod" $pod | nindent 2 }}
  containers:
    {{- range $name, $_ := .Values.pipelines }}
    {{- range list "check" "status" }}
    - {{ include "counterfoil.task" (dict "root" $ "command" . "pipeline" $name) | nindent 6 | trim }}
    {{- end }}
    {{- end }}
{{- end }}
