# The rights that the resource-override controller needs, besides those of manager.yaml.
# A test holds the chart to these rules.
#
# The rules include all that the controller grants to the webhook's pods, so it needs neither
# `escalate` nor `bind`. It creates objects by server-side apply, to which `resourceNames` apply.
# Only Secrets are created by POST.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: machinist-resource-override
rules:
  # Granted to the webhook's pods too.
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
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # The manager's alone.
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: machinist-resource-override
rules:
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
  # For `machinist cleanup` alone, which also uses the get, delete, status and pod rules above.
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [machinist]
    verbs: [patch]
