package controllers

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/internal/sandbox/integrity"
)

// createPod creates built with the integrity gate, and removes the gate if admission made no mutation that is not
// allowed. It returns the pod if one was stored, even with an error.
//
// The comparison is made here and not in a webhook, because a provider can exempt a namespace from webhooks, and
// because only the manager knows the pod that it built. The policy sallyport-pod-integrity enforces the gate.
func (m *sandboxManager) createPod(ctx context.Context, built *corev1.Pod) (*corev1.Pod, state, error) {
	built = addIntegrityGate(built)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(built)
	if err != nil {
		return nil, state{}, fmt.Errorf("failed to encode pod %q: %w", built.Name, err)
	}
	stored := newUnstructuredPod(fields)
	// Verify a dry run first, so that a pod that would be rejected is never stored.
	preview := stored.DeepCopy()
	if err := m.client.Create(ctx, preview, client.DryRunAll); err != nil {
		return nil, state{}, wrapObjectError(err, "create", preview, built.Name)
	}
	if err := m.allowedMutations.Verify(built, preview.Object); err != nil {
		rejected, err := convertMutationToState(err)
		return nil, rejected, err
	}
	if err := m.client.createObject(ctx, stored); err != nil {
		return nil, state{}, err
	}
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &pod); err != nil {
		return nil, state{}, fmt.Errorf("failed to decode pod %q: %w", built.Name, err)
	}
	result, err := m.verifyStoredPod(ctx, built, stored)
	return &pod, result, err
}

// resumeGatedPod completes createPod for a pod that still has the integrity gate, after an error or a rejection.
func (m *sandboxManager) resumeGatedPod(ctx context.Context, built *corev1.Pod) (state, error) {
	stored := newUnstructuredPod(nil)
	if err := m.client.apiReader.Get(ctx, client.ObjectKeyFromObject(built), stored); err != nil {
		return state{}, wrapObjectError(err, "get", built, built.Name)
	}
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &pod); err != nil {
		return state{}, fmt.Errorf("failed to decode pod %q: %w", built.Name, err)
	}
	if !sandbox.HasIntegrityGate(&pod) {
		return startingState, nil // The cache is stale.
	}
	return m.verifyStoredPod(ctx, addIntegrityGate(built), stored)
}

// verifyStoredPod removes the integrity gate from stored if it matches built. Otherwise it deletes stored once
// podReplacementDelay has passed; deleting it immediately would retry in a hot loop.
func (m *sandboxManager) verifyStoredPod(ctx context.Context, built *corev1.Pod, stored *unstructured.Unstructured) (state, error) {
	if err := m.allowedMutations.Verify(built, stored.Object); err != nil {
		rejected, err := convertMutationToState(err)
		if err == nil && m.now().Sub(stored.GetCreationTimestamp().Time) >= podReplacementDelay {
			err = m.client.deleteObject(ctx, stored)
		}
		return rejected, err
	}
	// The UID keeps the patch from applying to a newer pod of the same name.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"schedulingGates":[{"$patch":"delete","name":%q}]}}`, stored.GetUID(), sandbox.IntegrityGate)
	if err := m.client.Patch(ctx, stored, client.RawPatch(types.StrategicMergePatchType, patch)); err != nil {
		return startingState, fmt.Errorf("failed to remove the scheduling gate of pod %q: %w", built.Name, err)
	}
	return startingState, nil
}

// convertMutationToState converts a *integrity.MutationError to a state, and returns any other error.
func convertMutationToState(err error) (state, error) {
	if mutation, ok := errors.AsType[*integrity.MutationError](err); ok {
		return newBlockedState(v1alpha1.ReadyReasonPodModified, mutation.Error()), nil
	}
	return state{}, err
}

func addIntegrityGate(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: sandbox.IntegrityGate})
	return pod
}

func newUnstructuredPod(fields map[string]any) *unstructured.Unstructured {
	pod := &unstructured.Unstructured{Object: fields}
	pod.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	return pod
}
