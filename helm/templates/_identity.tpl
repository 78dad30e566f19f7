{{/* Each takes root, and optionally `own`: the migration's values, whose workloadIdentity is laid over the replicas'. */}}

{{/* The annotations of a service account. Empty if there are none. */}}
{{- define "counterfoil.identity" -}}
{{- $given := merge dict ((.own).workloadIdentity | default dict) (.root.Values.workloadIdentity | default dict) -}}
{{- $names := dict "awsRoleArn" "eks.amazonaws.com/role-arn" "gcpServiceAccount" "iam.gke.io/gcp-service-account" "azureClientId" "azure.workload.identity/client-id" -}}
{{- range $key, $annotation := $names -}}
{{- with get $given $key }}
{{ $annotation }}: {{ quote . }}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The labels of a pod, besides those by which the chart finds it. */}}
{{- define "counterfoil.podLabels" -}}
{{- $labels := merge dict (.root.Values.podLabels | default dict) -}}
{{- if contains "azure.workload.identity" (include "counterfoil.identity" .) -}}
  {{- $_ := set $labels "azure.workload.identity/use" "true" -}}
{{- end -}}
{{- with $labels }}{{ toYaml . }}{{ end -}}
{{- end -}}
