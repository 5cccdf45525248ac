package main

import (
	"io"
	"math/rand/v2"
	"net"
)

// A policy picks the backend, of n, for a balancer's connection with this number.
type policy func(connection, n int) int

func roundRobin(connection, n int) int { return connection % n }
func atRandom(_, n int) int            { return rand.IntN(n) }

// startBalancer starts a TCP load balancer. It has no health checks, so it also picks nodes that are down.
func startBalancer(pick policy, backends []string) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for i := 0; ; i++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(client, backends[pick(i, len(backends))])
		}
	}()
	return listener, nil
}

func forward(client net.Conn, address string) {
	defer func() { _ = client.Close() }()
	backend, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(backend, client)
		_ = backend.Close()
	}()
	_, _ = io.Copy(client, backend)
}
