# What the Approval plugin watches. The scheduler needs the rights to list and watch it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: changes.example.com
spec:
  group: example.com
  names: {kind: Change, plural: changes}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                approved:
                  description: Unset until somebody decides.
                  type: boolean
