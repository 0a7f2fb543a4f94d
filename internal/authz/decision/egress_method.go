package decision

import (
	"slices"
	"strings"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// methodOverrideNames are the normalized names of the headers and query parameters with which frameworks and APIs replace
// a request's method, such as _method, $httpMethod, _HttpMethod and X-HTTP-Method-Override.
var methodOverrideNames = []string{
	"method", "httpmethod", "xmethod", "xhttpmethod", "methodoverride", "httpmethodoverride", "xmethodoverride", "xhttpmethodoverride",
}

var bodyMethods = []string{"POST", "PUT", "PATCH"}

// checkMethodOverride denies a request that the host could execute with another method than the one that was evaluated.
func (r *EgressRule) checkMethodOverride(request *EgressRequest) *Result {
	for name, values := range request.Header {
		if !isCommonHeader(name) && slices.Contains(methodOverrideNames, normalizeName(name)) &&
			slices.ContainsFunc(values, func(value string) bool { return r.overridesMethod(request, name, value) }) {
			return denyMethodOverride("the header", name)
		}
	}
	for parameter := range parseQuery(request.Query) {
		if slices.Contains(methodOverrideNames, normalizeName(parameter.name)) && r.overridesMethod(request, parameter.name, parameter.value) {
			return denyMethodOverride("the query parameter", parameter.name)
		}
	}
	return nil
}

// overridesMethod evaluates a value for one of methodOverrideNames. The plain name "method" is an override in some APIs and
// ordinary data in many, so it counts only if its value is a modifying HTTP method that the rule does not allow.
func (r *EgressRule) overridesMethod(request *EgressRequest, name, value string) bool {
	method := strings.ToUpper(strings.TrimSpace(value))
	if strings.EqualFold(name, "method") {
		return (method == "DELETE" || slices.Contains(bodyMethods, method)) && !slices.Contains(r.allowedMethods(), method)
	}
	return method != request.Method
}

func denyMethodOverride(location, name string) *Result {
	return newCheckDenial(v1alpha1.ReasonEgressNotAllowed, "%s %s overrides the method; send the request with that method instead", location, strictjson.FormatValue(name))
}

// checkBodyOnGet denies a GET or HEAD with a body, unless the rule allows bodies with another method or constrains them.
func (r *EgressRule) checkBodyOnGet(request *EgressRequest) *Result {
	hasBody := request.HasUnexpectedBody || request.Body != nil && len(request.Body.Bytes) > 0
	if !hasBody || !slices.Contains(readMethods, request.Method) || len(r.Where) > 0 ||
		slices.ContainsFunc(r.Methods, func(method string) bool { return slices.Contains(bodyMethods, method) }) {
		return nil
	}
	return newCheckDenial(v1alpha1.ReasonEgressNotAllowed, "%s does not allow a %s with a body; omit the body, or use a rule whose methods include POST", r, request.Method)
}
