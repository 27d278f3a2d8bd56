{{- define "machinist.rules.resource-override.ClusterRole" }}
# The operator grants these four to the webhook's pods, so it needs neither escalate nor bind.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [limitranges]
  verbs: [list, watch]
- apiGroups: [autoscaling.openshift.io]
  resources: [resourceoverrides]
  verbs: [list, watch]
- apiGroups: [operator.autoscaling.openshift.io]
  resources: [clusterresourceoverrides]
  resourceNames: [cluster]
  verbs: [get, list, watch]
- apiGroups: [autoscaling.openshift.io]
  resources: [resourceoverrides/status]
  verbs: [patch]
- apiGroups: [operator.autoscaling.openshift.io]
  resources: [clusterresourceoverrides/status]
  resourceNames: [cluster]
  verbs: [patch]
- apiGroups: [config.openshift.io]
  resources: [apiservers]
  resourceNames: [cluster]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [clusterresourceoverrides.admission.autoscaling.openshift.io]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [resourceoverride-exempt-namespace]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  resourceNames: [default-aggregated-apiserver-clusterresourceoverride]
  verbs: [get, list, watch, create, patch, delete]
# To remove what the Go operator left.
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1.admission.autoscaling.openshift.io]
  verbs: [get, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings, rolebindings]
  resourceNames:
    - system:clusterresourceoverride-requester
    - auth-delegator-clusterresourceoverride
    - extension-server-authentication-reader-clusterresourceoverride
  verbs: [get, delete]
{{- end }}

{{- define "machinist.rules.resource-override.Role" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames:
    - server-serving-cert-clusterresourceoverride
    - server-serving-cert-clusterresourceoverride-next
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [clusterresourceoverride-configuration]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services, serviceaccounts]
  resourceNames: [clusterresourceoverride]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments, daemonsets]
  resourceNames: [clusterresourceoverride]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  resourceNames: [clusterresourceoverride]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  resourceNames: [clusterresourceoverride]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
# To remove what the Go operator left.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [clusterresourceoverride-service-serving]
  verbs: [get, delete]
# For `machinist cleanup`.
- apiGroups: [apps]
  resources: [deployments/scale]
  resourceNames: [{{ include "machinist.fullname" . }}]
  verbs: [patch]
{{- end }}

{{- if .Values.resourceOverride.enabled }}
{{- include "machinist.grantManager" (list . "resource-override" "ClusterRole") }}
{{- include "machinist.grantManager" (list . "resource-override" "Role") }}
{{- end }}
