package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/proxy"
)

// stallLinks stops the bytes to one node with no reset, at times for longer than two heartbeats.
func (a *attempt) stallLinks() error {
	node, way := a.random.IntN(nodeCount), pick(a, []proxy.Direction{proxy.ToBroker, proxy.ToClient, proxy.Both})
	amqp, streams := a.proxies[node], a.streamProxies[node]
	return a.hold(2, 15,
		func() error { amqp.Stall(way); streams.Stall(way); return nil },
		func() error { amqp.Resume(); streams.Resume(); return nil })
}

func (a *attempt) cutLinks() error {
	for _, p := range slices.Concat(a.proxies, a.streamProxies) {
		p.Cut()
	}
	return nil
}

// cutPublishingFirst cuts every socket that publishes, so that acks get through and copies do
// not, and then cuts the rest.
func (a *attempt) cutPublishingFirst() error {
	ctx, cancel := context.WithTimeout(a.ctx, 2500*time.Millisecond)
	defer cancel()
	var cutters sync.WaitGroup
	for _, p := range a.proxies {
		p.Refuse(true)
		defer p.Refuse(false)
		cutters.Go(func() {
			for ctx.Err() == nil {
				select {
				case <-p.CutOn(proxy.Basic, proxy.BasicPublish):
				case <-ctx.Done(): // the last CutOn is still pending, and cuts one more link later
				}
			}
		})
	}
	cutters.Wait()
	return a.cutLinks()
}
