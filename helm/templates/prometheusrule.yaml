{{- $settings := .Values.prometheusRule }}
{{- if $settings.enabled }}
{{- /* The operator names the job after the Service. */}}
{{- $selector := printf "namespace=%q, job=%q" .Release.Namespace (include "counterfoil.name" .) }}
{{- $file := .Files.Get "monitoring/alerts.yaml" | replace "job=\"counterfoil\"" $selector | fromYaml }}
{{- $rules := list }}
{{- $names := list }}
{{- range $rule := (first $file.groups).rules }}
  {{- $names = append $names .alert }}
  {{- $change := get ($settings.alerts | default dict) .alert | default dict }}
  {{- if hasKey $change "threshold" }}
    {{- if not (regexMatch "> [0-9]+$" .expr) }}
      {{- fail (printf "prometheusRule.alerts.%s.threshold: this alert has none. Change `for` instead." .alert) }}
    {{- end }}
    {{- $_ := set . "expr" (regexReplaceAllLiteral "[0-9]+$" .expr (toJson $change.threshold)) }}
  {{- end }}
  {{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $settings.runbookUrl .annotations.runbook_url) }}
  {{- if dig "enabled" true $change }}
    {{- $rules = append $rules (mergeOverwrite $rule (pick $change "for" "labels")) }}
  {{- end }}
{{- end }}
{{- range $name, $_ := $settings.alerts }}
  {{- if not (has $name $names) }}
    {{- fail (printf "prometheusRule.alerts.%s: there is no such alert. Use one of %s." $name (join ", " $names)) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "metrics" "labels" $settings.labels) | nindent 2 }}
spec:
  groups:
    - name: counterfoil
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
