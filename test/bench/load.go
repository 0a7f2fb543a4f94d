package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// clientCount is the number of concurrent clients that generate load.
const clientCount = 16

// counterPlaceholder in a request body is replaced with a sequence number, so that no response can come from a cache.
const counterPlaceholder = "{{n}}"

// loadGenerator sends POST requests to one URL and validates each response.
type loadGenerator struct {
	client *http.Client
	url    string
	header http.Header
	// renderBody returns the body of the request with sequence number n.
	renderBody func(n int64) []byte
	// expectedText must occur in every response body.
	expectedText string

	requestCount atomic.Int64
}

func newLoadClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: clientCount}}
}

// newTemplateRenderer returns a function that replaces each counterPlaceholder in template with its argument.
func newTemplateRenderer(template string) func(int64) []byte {
	return func(n int64) []byte {
		return bytes.ReplaceAll([]byte(template), []byte(counterPlaceholder), strconv.AppendInt(nil, n, 10))
	}
}

// measureRate returns a function that sends requests from clientCount clients for duration, and returns the number of
// requests per second. The first invalid response is an error.
func (l *loadGenerator) measureRate(ctx context.Context, duration time.Duration) func() (float64, error) {
	return func() (float64, error) {
		started, before := time.Now(), l.requestCount.Load()
		group, ctx := errgroup.WithContext(ctx)
		for range clientCount {
			group.Go(func() error {
				var responseBody bytes.Buffer
				for time.Since(started) < duration {
					if err := l.sendRequest(ctx, &responseBody); err != nil {
						return err
					}
				}
				return nil
			})
		}
		err := group.Wait()
		return float64(l.requestCount.Load()-before) / time.Since(started).Seconds(), err
	}
}

// sendRequest sends the next request and validates the response, which it reads into responseBody.
func (l *loadGenerator) sendRequest(ctx context.Context, responseBody *bytes.Buffer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.url, bytes.NewReader(l.renderBody(l.requestCount.Add(1))))
	if err != nil {
		return err
	}
	request.Header = l.header
	response, err := l.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	responseBody.Reset()
	if _, err := responseBody.ReadFrom(response.Body); err != nil {
		return err
	}
	if !bytes.Contains(responseBody.Bytes(), []byte(l.expectedText)) {
		return fmt.Errorf("the response from %s (status %s) does not contain %q: %.500s", l.url, response.Status, l.expectedText, responseBody)
	}
	return nil
}

// measureMedianLatency returns a function that calls action iterations times in sequence, and returns the median
// duration in milliseconds.
func measureMedianLatency(iterations int, action func() error) func() (float64, error) {
	return measureMedian(iterations, func() (float64, error) {
		started := time.Now()
		err := action()
		return millisecondsSince(started), err
	})
}

// measureMedian returns a function that calls sample iterations times and returns the median.
func measureMedian(iterations int, sample func() (float64, error)) func() (float64, error) {
	return func() (_ float64, err error) {
		samples := make([]float64, iterations)
		for i := range samples {
			if samples[i], err = sample(); err != nil {
				return 0, err
			}
		}
		return computeMedian(samples), nil
	}
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }
