package faults

import (
	"fmt"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

func TestWorkspaceCannotFillEtcdWithEndedCalls(t *testing.T) {
	const retainedBytes, callBytes = 128 << 20, 700 << 10
	f := newFixture(t, 1)
	writer, other := f.createWorkspace(t, "hoarder"), f.createWorkspace(t, "other")
	var err error
	callCount := 0
	for ; err == nil && callCount < 2*retainedBytes/callBytes; callCount++ {
		err = checkCallSucceeds(t.Context(), writer, f.gateways[0], "put", toolArguments{Job: fmt.Sprint("job-", callCount), Payload: newJSONString(callBytes)})
	}
	expectErrorContains(t, err, "wait until older ones are garbage-collected")
	if callCount < retainedBytes/callBytes {
		t.Errorf("call %d was denied, expected it to be within the limit", callCount)
	}
	testenv.RequireNoError(t, checkCallSucceeds(t.Context(), writer, f.gateways[0], "get", toolArguments{Job: "job-1"}))
	testenv.RequireNoError(t, checkCallSucceeds(t.Context(), other, f.gateways[0], "put", toolArguments{Job: "job-1"}))
}
