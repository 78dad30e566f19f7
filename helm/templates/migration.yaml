{{- if and .Values.migration.enabled .Values.pipelines }}
{{- $metadata := include "counterfoil.metadata" (dict "root" . "component" "migration" "suffix" "-migrate") }}
{{- $own := dict "root" . "own" .Values.migration }}
{{- $early := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $account := .Values.migration.serviceAccountName | default "default" }}
# Hooks run before the release's own objects are made or changed, so the Job has copies.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{- toYaml $early | nindent 4 }}
data: {{- include "counterfoil.pipelineFiles" . | nindent 2 }}
{{- if and (include "counterfoil.identity" $own) (not .Values.migration.serviceAccountName) }}
{{- $account = ($metadata | fromYaml).name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{- merge (include "counterfoil.identity" $own | fromYaml) $early | toYaml | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{- toYaml $early | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "counterfoil.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: migration
  {{- include "counterfoil.waysOut" . | nindent 2 }}
{{- end }}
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
        {{- include "counterfoil.podLabels" $own | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- $pod := dict "root" . "own" .Values.migration "configMap" ($metadata | fromYaml).name "serviceAccount" $account }}
      {{- include "counterfoil.pod" $pod | nindent 6 }}
      containers:
        {{- range $name, $_ := .Values.pipelines }}
        - {{ include "counterfoil.task" (dict "root" $ "own" $.Values.migration "command" "migrate" "pipeline" $name) | nindent 10 | trim }}
        {{- end }}
{{- end }}
