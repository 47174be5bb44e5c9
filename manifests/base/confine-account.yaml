# RBAC cannot limit a right to one field, nor `create` to one name. This limits the rights that levee has for
# its webhook entries, its Secret and its Lease, and for control planes, to the changes that levee makes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: levee-account
  labels: {app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}
spec:
  failurePolicy: Fail
  # The defaults are spelled out, or a server-side apply would conflict with an earlier client-side one.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
        scope: "*"
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets], scope: "*"}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases], scope: "*"}
      - apiGroups: [controlplane.cluster.x-k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [kubeadmcontrolplanes]
        scope: "*"
  matchConditions:
    - name: levee
      expression: request.userInfo.username == 'system:serviceaccount:levee-system:levee'
  variables:
    # The name of levee's account is also that of its Service and its Lease.
    - {name: ownNamespace, expression: "request.userInfo.username.split(':')[2]"}
    - {name: ownName, expression: "request.userInfo.username.split(':')[3]"}
    - {name: resource, expression: request.resource.resource}
    # Without a type, since they are of several kinds and their keys are walked.
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: entries, expression: "variables.resource.endsWith('webhookconfigurations') ? variables.new.?webhooks.orValue([]) : []"}
    # For each resource that levee reviews, as GROUP/RESOURCE, the operations on it.
    - name: reviewed
      expression: >-
        variables.resource == 'mutatingwebhookconfigurations'
        ? {'controlplane.cluster.x-k8s.io/kubeadmcontrolplanes': ['UPDATE']}
        : {'/pods': ['CREATE', 'UPDATE', 'DELETE'], '/pods/eviction': ['CREATE'], '/pods/resize': ['UPDATE'], '/pods/status': ['UPDATE'],
        'apps/deployments': ['CREATE', 'UPDATE', 'DELETE'], 'apps/statefulsets': ['CREATE', 'UPDATE', 'DELETE'],
        'apps/deployments/scale': ['UPDATE'], 'apps/statefulsets/scale': ['UPDATE'],
        'apps/daemonsets': ['CREATE', 'UPDATE'], 'apps/replicasets': ['DELETE'], 'networking.k8s.io/ingresses': ['DELETE'],
        '/services': ['UPDATE', 'DELETE'], '/persistentvolumeclaims': ['UPDATE', 'DELETE'], '/namespaces': ['UPDATE', 'DELETE'],
        'apiextensions.k8s.io/customresourcedefinitions': ['UPDATE', 'DELETE'], 'apps.kruise.io/clonesets': ['DELETE'],
        'apps.kruise.io/statefulsets': ['DELETE'], 'apps.kruise.io/uniteddeployments': ['DELETE'],
        'policy.kruise.io/podunavailablebudgets': ['CREATE', 'UPDATE', 'DELETE'], 'levee.dev/budgetpolicies': ['CREATE', 'UPDATE']}
    # For a control plane, each of these holds the old part and the new.
    - {name: metadata, expression: "[variables.old.metadata, variables.new.metadata]"}
    - {name: specs, expression: "[variables.old.?spec.orValue({}), variables.new.?spec.orValue({})]"}
    - {name: rollouts, expression: "variables.specs.map(spec, spec.?rollout.orValue({}))"}
  validations:
    - message: levee may point a webhook entry only at its own Service, or at a loopback address
      reason: Forbidden
      expression: >-
        variables.entries.all(entry, has(entry.clientConfig.service)
        ? entry.clientConfig.service.name == variables.ownName && entry.clientConfig.service['namespace'] == variables.ownNamespace
        : entry.clientConfig.url.matches('^https://(127([.][0-9]{1,3}){3}|\\[::1\\]):[0-9]+/'))
    - message: levee may register only for the requests that it reviews
      reason: Forbidden
      expression: >-
        variables.entries.all(entry, entry.?rules.orValue([]).all(rule, rule.apiGroups.all(group, rule.resources.all(resource,
        rule.operations.all(operation, operation in variables.reviewed[?(group + '/' + resource)].orValue([]))))))
    # A Secret of another name could pass for a Helm release, which a rollback would then install. The chaos
    # controller makes Secrets for its pods, and an account that may create pods gains nothing by them.
    - message: levee may create no Secret but that of its certificates
      reason: Forbidden
      expression: >-
        variables.resource != 'secrets' ||
        (variables.new.metadata.name == variables.ownName + '-tls' && variables.new.type == 'kubernetes.io/tls') ||
        authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    - message: levee may create no Lease but its own
      reason: Forbidden
      expression: variables.resource != 'leases' || variables.new.metadata.name == variables.ownName
    # Fields are compared by walking the keys, so those that a later Cluster API adds are covered too.
    - message: levee may change nothing in a control plane's spec but the time of its rollout
      reason: Forbidden
      expression: >-
        variables.resource != 'kubeadmcontrolplanes' ||
        variables.specs.all(side, side.all(key, key in ['rolloutAfter', 'rollout'] ||
        variables.specs.all(other, key in other && other[key] == side[key]))) &&
        variables.rollouts.all(side, side.all(key, key == 'after' ||
        variables.rollouts.all(other, key in other && other[key] == side[key])))
    - message: levee may change nothing in a control plane's metadata but the annotation levee.dev/rollout-state
      reason: Forbidden
      expression: >-
        variables.resource != 'kubeadmcontrolplanes' ||
        variables.metadata.all(side, side.all(key, key in ['managedFields', 'generation', 'annotations'] ||
        variables.metadata.all(other, key in other && other[key] == side[key])) &&
        side.?annotations.orValue({}).all(key, key == 'levee.dev/rollout-state' ||
        variables.metadata.all(other, other.?annotations[?key] == side.?annotations[?key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: levee-account
  labels: {app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}
spec:
  policyName: levee-account
  validationActions: [Deny]
