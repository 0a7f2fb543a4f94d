package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
)

// peerTarget is another product's webhook or MCP endpoint, which is measured with the same load generator.
type peerTarget struct {
	url, bodyFile, caFile, serverName, expectedText string
	header                                          http.Header
}

func (p *peerTarget) bindFlags() {
	p.header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	flag.StringVar(&p.url, "aim", "", "measure only this `URL`, a webhook or MCP endpoint on loopback")
	flag.StringVar(&p.bodyFile, "body", "", "with -aim: the `file` to POST, in which "+counterPlaceholder+" is replaced with a sequence number")
	flag.StringVar(&p.expectedText, "want", "", "with -aim: `text` that every response must contain, such as '\"allowed\":true'")
	flag.StringVar(&p.caFile, "ca", "", "with -aim: the PEM `file` of the CA that signed the peer's certificate")
	flag.StringVar(&p.serverName, "server-name", "", "with -aim: the `name` in the peer's certificate")
	flag.Func("header", "with -aim: a `header` such as 'Mcp-Session-Id: 1'; may be repeated", func(text string) error {
		name, value, _ := strings.Cut(text, ":")
		p.header.Set(name, strings.TrimSpace(value))
		return nil
	})
}

func (p *peerTarget) measureRate(ctx context.Context, b *bench) error {
	target, err := url.Parse(p.url)
	if err != nil {
		return err
	}
	if address, _ := netip.ParseAddr(target.Hostname()); !address.IsLoopback() {
		return errors.New("-aim requires a loopback address, such as 127.0.0.1")
	}
	if p.expectedText == "" || p.bodyFile == "" {
		return errors.New("-aim requires -body and -want; without -want, denials would count as successful responses")
	}
	body, err := os.ReadFile(p.bodyFile)
	if err != nil {
		return err
	}
	config := &tls.Config{ServerName: p.serverName, MinVersion: tls.VersionTLS12}
	if p.caFile != "" {
		roots, err := os.ReadFile(p.caFile)
		if err != nil {
			return err
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(roots)
	}
	peer := &loadGenerator{client: newLoadClient(config), url: p.url, header: p.header, renderBody: newTemplateRenderer(string(body)), expectedText: p.expectedText}
	return b.compareRow(Row{Name: "peer", Unit: "requests/s"}, peer.measureRate(ctx, b.duration), nil)
}
