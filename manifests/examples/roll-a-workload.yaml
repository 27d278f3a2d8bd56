# The Deployment `app` gets its database's address in config.yaml. It rolls when that address or
# the login changes.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: config-observer, namespace: shop}
---
# The namespace opts in: machinist may act here as the ServiceAccount config-observer.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machinist, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machinist-observer-opt-in}
subjects:
  - {kind: ServiceAccount, name: machinist, namespace: machinist}
---
# All that the observer can read or write.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: config-observer, namespace: shop}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [postgres], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [db-login], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [app], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [app], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: config-observer, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: config-observer}
subjects:
  - {kind: ServiceAccount, name: config-observer, namespace: shop}
---
apiVersion: v1
kind: Service
metadata: {name: postgres, namespace: shop}
spec:
  selector: {app: postgres}
  ports: [{name: sql, port: 5432}]
---
apiVersion: v1
kind: Secret
metadata: {name: db-login, namespace: shop}
stringData: {password: change-me}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: app, namespace: shop}
data:
  config.yaml: |
    database:
      name: shop # yours; the observer adds host and port
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app, namespace: shop}
spec:
  # A stand-in for your application.
  replicas: 0
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      containers:
        - name: app
          image: registry.example.com/app:1
          envFrom: [{secretRef: {name: db-login}}]
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: app}}]
---
apiVersion: machinist.dev/v1alpha1
kind: ConfigObserver
metadata: {name: app, namespace: shop}
spec:
  serviceAccountName: config-observer
  sources:
    - {name: db, apiVersion: v1, kind: Service, objectName: postgres}
    - {name: login, apiVersion: v1, kind: Secret, objectName: db-login}
  configMap: {name: app, key: config.yaml}
  values:
    - {path: database.host, from: db, jsonPath: .spec.clusterIP}
    - {path: database.port, from: db, jsonPath: '.spec.ports[?(@.name=="sql")].port'}
  rollOn: [login]
  roll: [{kind: Deployment, name: app}]
