apiVersion: v1
kind: Service
metadata:
  {{- include "cloudseed.metadata" . | nindent 2 }}
spec:
  # Each replica reports its own clusters, so each is scraped, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "cloudseed.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.http.port }}, targetPort: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cloudseed.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cloudseed.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - ports: [{port: http}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
