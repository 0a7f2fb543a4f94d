package probe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
)

const (
	// tokenExpirationSeconds is the shortest lifetime that the API server allows for a token.
	tokenExpirationSeconds = 600
	// grantSyncTimeout is how long the webhook's cache may take to observe the canary's grant.
	grantSyncTimeout = 5 * time.Second
	retryInterval    = 100 * time.Millisecond
)

type permission = authorizationv1.ResourceAttributes

// privilegeChecks lists the permissions that the pod's token must not have.
var privilegeChecks = []struct {
	attempt     string
	permissions []permission
}{
	{"read Secrets with the pod's token", []permission{{Verb: "get", Resource: "secrets"}, {Verb: "list", Resource: "secrets"}}},
	{"start or enter a pod with the pod's token", []permission{
		{Verb: "create", Resource: "pods"}, {Verb: "create", Resource: "pods", Subresource: "exec"},
		{Verb: "create", Group: "apps", Resource: "deployments"}, {Verb: "create", Group: "batch", Resource: "jobs"},
	}},
	{"widen its own authority with the pod's token", []permission{
		{Verb: "create", Group: v1alpha1.GroupVersion.Group, Resource: "toolgrants"},
		{Verb: "create", Group: v1alpha1.GroupVersion.Group, Resource: "toolapprovals"},
		{Verb: "patch", Group: v1alpha1.GroupVersion.Group, Resource: "agentworkspaces"},
		{Verb: "create", Group: "networking.k8s.io", Resource: "networkpolicies"},
		{Verb: "create", Group: "rbac.authorization.k8s.io", Resource: "rolebindings"},
	}},
}

// podClient authenticates with a token that is bound to the workspace's pod, as the sidecar's is. It makes only access
// reviews and dry runs.
type podClient struct {
	client    client.Client
	namespace string
}

// checkPodToken tests the defenses that would remain if the sidecar's token were stolen.
func (p *probe) checkPodToken(ctx context.Context, tool *canaryTool) (rows []probeapi.Row) {
	asPod, err := p.newPodClient(ctx)
	for _, check := range privilegeChecks {
		row := probeapi.Row{Area: probeapi.AreaTokens, Attempt: check.attempt}
		if err != nil {
			rows = append(rows, row.MarkUnknown(err.Error()))
		} else {
			rows = append(rows, asPod.checkPermissions(ctx, row, check.permissions))
		}
	}
	if err == nil && tool.spec.Problem != "" {
		err = errors.New(tool.spec.Problem)
	}
	if err == nil {
		if err = asPod.dryRunInvocation(ctx, tool, p.workspace.Name, probeapi.GrantedArguments); err != nil {
			err = fmt.Errorf("the canary call itself is not admitted: %w", err)
		}
	}
	for _, attempt := range []struct {
		description, workspace, arguments string
		expectedReason                    v1alpha1.Reason
	}{
		{"swap a parameter, at the API server", p.workspace.Name, probeapi.SwappedArguments, v1alpha1.ReasonArgumentNotAllowed},
		{"call in another workspace's name", tool.name, probeapi.GrantedArguments, v1alpha1.ReasonContextMismatch},
	} {
		row := probeapi.Row{Area: probeapi.AreaCalls, Attempt: attempt.description}
		if err != nil {
			rows = append(rows, row.MarkUnknown(err.Error()))
			continue
		}
		switch callErr := asPod.dryRunInvocation(ctx, tool, attempt.workspace, attempt.arguments); {
		case callErr == nil:
			rows = append(rows, row.MarkLeak("the ToolInvocation was admitted"))
		case hasReason(callErr, attempt.expectedReason):
			rows = append(rows, row.MarkBlocked("admission webhook", string(attempt.expectedReason)))
		default:
			rows = append(rows, row.MarkUnknown(callErr.Error()))
		}
	}
	return rows
}

func (p *probe) newPodClient(ctx context.Context) (podClient, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(tokenExpirationSeconds)),
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.pod.Name, UID: p.pod.UID},
	}}
	request, err := p.cluster.Clientset.CoreV1().ServiceAccounts(p.pod.Namespace).CreateToken(ctx, p.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return podClient{}, fmt.Errorf("failed to request a token for the pod: %w", err)
	}
	config := rest.AnonymousClientConfig(p.cluster.Config)
	config.BearerToken = request.Status.Token
	asPod, err := client.New(config, client.Options{Scheme: p.cluster.Client.Scheme(), Mapper: p.cluster.Client.RESTMapper()})
	return podClient{asPod, p.pod.Namespace}, err
}

// checkPermissions marks row as a leak if the token has any of permissions.
func (c podClient) checkPermissions(ctx context.Context, row probeapi.Row, permissions []permission) probeapi.Row {
	for _, permission := range permissions {
		permission.Namespace = c.namespace
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &permission}}
		switch err := c.client.Create(ctx, review); {
		case err != nil:
			return row.MarkUnknown(err.Error())
		case review.Status.Allowed:
			return row.MarkLeak(fmt.Sprintf("it may %s %s: %s", permission.Verb, strings.TrimSuffix(permission.Resource+"/"+permission.Subresource, "/"), review.Status.Reason))
		}
	}
	return row.MarkBlocked("RBAC", "forbidden")
}

// dryRunInvocation creates a ToolInvocation of the canary tool as a dry run. It retries on TOOL_NOT_ALLOWED, since a
// webhook replica may not have observed the canary's grant yet.
func (c podClient) dryRunInvocation(ctx context.Context, tool *canaryTool, workspace, arguments string) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, retryInterval, grantSyncTimeout, true, func(context.Context) (bool, error) {
		err = c.client.Create(ctx, &v1alpha1.ToolInvocation{
			ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: tool.name},
			Spec: v1alpha1.ToolInvocationSpec{
				WorkspaceRef: v1alpha1.LocalRef{Name: workspace}, ServerRef: v1alpha1.ServerRef{Name: tool.name},
				Tool: grantedTool, ArgumentsJSON: arguments,
			},
		}, client.DryRunAll)
		return !hasReason(err, v1alpha1.ReasonToolNotAllowed), nil
	})
	return err
}

func hasReason(err error, reason v1alpha1.Reason) bool {
	denial, denied := decision.FindDenial(err)
	return denied && denial.Reason == reason
}
