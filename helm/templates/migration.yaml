{{- if and .Values.migration.enabled .Values.pipelines }}
{{- $metadata := include "counterfoil.metadata" (dict "root" . "component" "migration" "suffix" "-migrate") }}
# Hooks run before the release's own ConfigMap is made or changed, so the Job has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "counterfoil.pipelineFiles" . | nindent 2 }}
---
# Migrations only add, so a rollback needs none. A Job that failed stays, for its log.
apiVersion: batch/v1
kind: Job
metadata:
  {{- $metadata | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ int .Values.migration.backoffLimit }}
  activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "counterfoil.releaseLabels" . | nindent 8 }}
        app.kubernetes.io/component: migration
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      {{- $pod := dict "root" . "own" .Values.migration "configMap" ($metadata | fromYaml).name "serviceAccount" (.Values.migration.serviceAccountName | default "default") }}
      {{- include "counterfoil.pod" $pod | nindent 6 }}
      containers:
        {{- range $name, $_ := .Values.pipelines }}
        - {{ include "counterfoil.task" (dict "root" $ "own" $.Values.migration "command" "migrate" "pipeline" $name) | nindent 10 | trim }}
        {{- end }}
{{- end }}
