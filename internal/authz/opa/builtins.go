package opa

import (
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
)

// constantMemoryBuiltins allocate no more than a shallow copy of an operand, and take time about linear in their operands.
var constantMemoryBuiltins = strings.Fields(`
	eq assign equal neq gt gte lt lte internal.member_2 internal.member_3
	plus minus rem abs ceil floor round bits.and bits.or bits.xor bits.negate bits.rsh and count max min
	contains startswith endswith strings.count trim_prefix trim_suffix trim_space object.get
	is_array is_boolean is_null is_number is_object is_set is_string type_name
	time.now_ns crypto.hmac.equal trace print internal.print rego.metadata.chain rego.metadata.rule`)

// estimatedBuiltins are called only if their estimated cost is within the evaluation's limits. The keys are lists of names.
var estimatedBuiltins = map[string]estimator{
	`array.concat array.reverse array.slice sort or object.filter object.keys object.remove`: estimateShallowCopy,

	`lower upper substring strings.reverse glob.quote_meta format_int sum union intersection array.flatten
	strings.any_prefix_match strings.any_suffix_match internal.template_string
	base64.encode base64.decode base64.is_valid base64url.encode base64url.encode_no_pad base64url.decode
	hex.encode hex.decode urlquery.encode urlquery.decode json.is_valid
	crypto.md5 crypto.sha1 crypto.sha256 crypto.hmac.md5 crypto.hmac.sha1 crypto.hmac.sha256 crypto.hmac.sha512
	net.cidr_contains net.cidr_intersects net.cidr_is_valid uuid.parse time.parse_rfc3339_ns time.add_date`: estimateLinear(6),

	`json.marshal uri.parse uri.is_valid semver.compare semver.is_valid time.parse_ns
	io.jwt.verify_hs256 io.jwt.verify_hs384 io.jwt.verify_hs512`: estimateLinear(20),

	`time.parse_duration_ns urlquery.decode_object providers.aws.sign_req crypto.x509.parse_certificates
	crypto.x509.parse_certificate_request`: estimateLinear(200),

	`io.jwt.verify_rs256 io.jwt.verify_rs384 io.jwt.verify_rs512 io.jwt.verify_ps256 io.jwt.verify_ps384 io.jwt.verify_ps512
	io.jwt.verify_es256 io.jwt.verify_es384 io.jwt.verify_es512 io.jwt.verify_eddsa
	crypto.x509.parse_and_verify_certificates crypto.x509.parse_and_verify_certificates_with_options`: estimateQuadratic(200, 1.0/16),

	`crypto.parse_private_keys crypto.x509.parse_keypair crypto.x509.parse_rsa_private_key`: estimateQuadratic(200, 4),

	`graphql.parse graphql.parse_and_verify graphql.parse_query graphql.parse_schema graphql.is_valid
	graphql.schema_is_valid`: estimateGraphQL,

	`time.clock time.date time.diff time.format time.weekday`: estimateTimeZone,

	`mul div product`:               estimateProduct,
	`bits.lsh`:                      estimateShift,
	`units.parse units.parse_bytes`: estimateNumberParsing,
	`to_number`:                     estimateNumberParsing,

	`numbers.range numbers.range_step`: estimateRange,
	`net.cidr_expand`:                  estimateCIDRExpansion,
	`net.cidr_contains_matches`:        estimateCIDRMatches,
	`net.cidr_merge object.union_n`:    estimateMergeOfAll,
	`object.union`:                     estimateObjectUnion,
	`object.subset`:                    estimateSubset,
	`json.filter json.remove`:          estimateJSONPaths,
	`json.patch`:                       estimateJSONPatch,
	`graph.reachable_paths`:            estimateReachablePaths,

	`concat`:                    estimateConcat,
	`split strings.split_n`:     estimateSplit,
	`replace`:                   estimateReplace,
	`strings.replace_n`:         estimateReplaceN,
	`indexof`:                   estimateIndexOf,
	`indexof_n`:                 estimateIndexOfN,
	`trim trim_left trim_right`: estimateTrim,
	`sprintf`:                   estimateSprintf,
	`strings.render_template`:   estimateTemplate,
	`regex.is_valid`:            estimateRegexParsing,
	`regex.globs_match`:         estimateGlobIntersection,

	`json.unmarshal`:               estimateJSONParsing,
	`io.jwt.decode`:                estimateLinear(200),
	`yaml.unmarshal yaml.is_valid`: estimateYAMLParsing,
	`yaml.marshal`:                 estimateYAMLEncoding,
	`json.marshal_with_options`:    estimateIndentedJSON,
	`urlquery.encode_object`:       estimateQueryEncoding,
	`rego.parse_module`:            estimateRegoParsing,
}

// parsingBuiltins parse numbers or nested values from text, so their results are checked by checkParsedValue.
var parsingBuiltins = strings.Fields(`json.unmarshal yaml.unmarshal io.jwt.decode`)

// replacedBuiltins have implementations that the timeout can interrupt, and that bypass OPA's caches.
var replacedBuiltins = map[string]meteredBuiltin{
	"regex.match":                      evaluateRegexMatch,
	"regex.template_match":             evaluateTemplateMatch,
	"regex.split":                      newRegexScanBuiltin(0, 1, false),
	"regex.find_n":                     newRegexScanBuiltin(0, 1, false),
	"regex.find_all_string_submatch_n": newRegexScanBuiltin(0, 1, false),
	"regex.replace":                    newRegexScanBuiltin(1, 0, true),
	"glob.match":                       evaluateGlobMatch,
	"graph.reachable":                  evaluateReachable,
	"walk":                             evaluateWalk,
}

// allowedBuiltins holds the names of the builtins that a policy may call. A builtin that a new version of OPA adds
// is undefined until it is listed above.
var allowedBuiltins = registerBuiltins()

var capabilities = sync.OnceValue(func() *ast.Capabilities {
	allowed := ast.CapabilitiesForThisVersion()
	allowed.AllowNet = []string{}
	allowed.Builtins = slices.DeleteFunc(allowed.Builtins, func(builtin *ast.Builtin) bool { return !allowedBuiltins[builtin.Name] })
	return allowed
})
