# kubectl apply -f examples/function.yaml
# kubectl get functions
apiVersion: tollgate.dev/v1alpha1
kind: Function
metadata:
  name: hello
spec:
  image: registry.example.com/team/hello:1.0
  runtime: go
  scale: {min: 1, max: 5}
  expose:
    type: Ingress
    host: hello.example.com
