# The same kind of answer as Tollgate's: defaults, labels, annotations and a port, or a refusal.
package system

object_ := input.request.object

proxy := object.get(object_, ["spec", "proxy", "name"], "default")

faults contains "spec.host: is denied" if lower(object_.spec.host) in {"localhost", "metadata.google.internal"}

faults contains "spec.host: no allow rule covers it" if not glob.match("*.allowed.test", null, object_.spec.host)

faults contains "spec.port: is out of range" if object_.spec.port > 65535

port := 10000 + (to_number(substring(regex.replace(crypto.sha256(object_.metadata.name), "[a-f0]", "1"), 0, 9)) % 20001)

patch := [
	{"op": "add", "path": "/spec/proxy", "value": {"name": proxy}},
	{"op": "add", "path": "/metadata/labels", "value": {
		"app.kubernetes.io/name": object_.metadata.name,
		"app.kubernetes.io/component": "tunnel",
		"app.kubernetes.io/managed-by": "tollgate",
		"tollgate.dev/proxy": proxy,
	}},
	{"op": "add", "path": "/metadata/annotations/tollgate.dev~1created-by", "value": input.request.userInfo.username},
	{"op": "add", "path": "/metadata/annotations/tollgate.dev~1transit-port", "value": sprintf("%d", [port])},
]

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": count(faults) == 0,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	},
}
