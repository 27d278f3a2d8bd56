apiVersion: v1
kind: Service
metadata:
  {{- include "machinist.metadata" (list . "-metrics" (include "machinist.managerSelector" . | fromYaml)) | nindent 2 }}
  {{- with .Values.metrics.serviceAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "machinist.managerSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8797
      targetPort: metrics
