package store

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// panicGroup is an errgroup.Group whose Wait panics if a goroutine did, so that the caller can recover.
type panicGroup struct{ group *errgroup.Group }

type panicError struct{ error }

func newPanicGroup(ctx context.Context) (panicGroup, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	return panicGroup{group}, ctx
}

func (g panicGroup) Go(run func() error) {
	g.group.Go(func() (err error) {
		defer func() {
			if recovered := recover(); recovered != nil {
				err = panicError{fmt.Errorf("%v\n%s", recovered, debug.Stack())}
			}
		}()
		return run()
	})
}

func (g panicGroup) Wait() error {
	err := g.group.Wait()
	if _, panicked := errors.AsType[panicError](err); panicked {
		panic(err)
	}
	return err
}
