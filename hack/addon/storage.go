package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	provisionerName = "sallyport.dev/local"
	provisionedBy   = "pv.kubernetes.io/provisioned-by"
	resyncPeriod    = 5 * time.Second
)

// provisioner backs each claim with a directory under dir. It does not enforce sizes.
type provisioner struct {
	client    kubernetes.Interface
	node, dir string
}

func (p provisioner) Run(ctx context.Context) error {
	factory := informers.NewSharedInformerFactory(p.client, resyncPeriod)
	_, claimErr := factory.Core().V1().PersistentVolumeClaims().Informer().AddEventHandler(newEventHandler(ctx, p.provisionVolume))
	_, volumeErr := factory.Core().V1().PersistentVolumes().Informer().AddEventHandler(newEventHandler(ctx, p.reclaimVolume))
	if err := errors.Join(claimErr, volumeErr); err != nil {
		return err
	}
	factory.Start(ctx.Done())
	<-ctx.Done()
	return nil
}

// newEventHandler calls handle for each added or updated object. The informer's resync retries a failure.
func newEventHandler[T any](ctx context.Context, handle func(context.Context, T) error) cache.ResourceEventHandler {
	handleEvent := func(object any) {
		err := handle(ctx, object.(T))
		if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
			log.Print(err)
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: handleEvent, UpdateFunc: func(_, object any) { handleEvent(object) }}
}

func (p provisioner) provisionVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName != "" || claim.Annotations["volume.kubernetes.io/storage-provisioner"] != provisionerName {
		return nil
	}
	name := "pvc-" + string(claim.UID)
	path := filepath.Join(p.dir, name)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	// Pods of any user can write, with or without an fsGroup.
	if err := os.Chmod(path, 0o777); err != nil {
		return err
	}
	onThisNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{p.node}}
	_, err := p.client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: provisionerName}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path}},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			StorageClassName:              *claim.Spec.StorageClassName,
			AccessModes:                   claim.Spec.AccessModes,
			Capacity:                      claim.Spec.Resources.Requests,
			ClaimRef:                      &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onThisNode}}},
			}},
		},
	}, metav1.CreateOptions{})
	return err
}

func (p provisioner) reclaimVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	if volume.Annotations[provisionedBy] != provisionerName || volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	if err := os.RemoveAll(filepath.Join(p.dir, volume.Name)); err != nil {
		return err
	}
	return p.client.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{})
}
