{{- range $name, $job := .Values.jobs }}
---
# A Job cannot be changed by an upgrade, and would run again after each. So this only holds one's template.
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "counterfoil.metadata" (dict "root" $ "component" "job" "suffix" (printf "-%s" $name)) | nindent 2 }}
spec:
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      # An evicted one goes on where it was. One that has ended with an error needs a person.
      backoffLimit: 0
      podFailurePolicy:
        rules:
          - { action: Ignore, onPodConditions: [{ type: DisruptionTarget, status: "True" }] }
      template:
        metadata:
          labels:
            {{- include "counterfoil.releaseLabels" $ | nindent 12 }}
            app.kubernetes.io/component: job
            {{- include "counterfoil.podLabels" (dict "root" $) | nindent 12 }}
        spec:
          restartPolicy: Never
          {{- $pod := dict "root" $ "configMap" (include "counterfoil.name" $) "serviceAccount" (include "counterfoil.serviceAccount" $) }}
          {{- include "counterfoil.pod" $pod | nindent 10 }}
          containers:
            - name: {{ $job.command }}
              args:
                - {{ $job.command }}
                - /etc/counterfoil/pipelines/{{ $job.pipeline }}.yaml
                {{- range without ($job.args | default list) "--yes" }}
                - {{ toJson . }}
                {{- end }}
                {{- if ne $job.command "audit" }}
                - --yes
                {{- end }}
              resources: {{- toYaml $.Values.resources | nindent 16 }}
              {{- include "counterfoil.container" (dict "root" $) | nindent 14 }}
{{- end }}
