package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// A consoleServer is the HTTP server of the commands console and dev.
type consoleServer struct {
	url    string
	access consoleAccess

	http    *http.Server
	handler atomic.Pointer[http.Handler] // nil until there is a connection
	ended   chan struct{}                // closed once err is set
	err     error
}

// listenForConsole starts to serve. Call close on the result.
func (a *app) listenForConsole(access consoleAccess) (*consoleServer, error) {
	addr, err := access.prepare()
	if err != nil {
		return nil, err
	}
	l, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("the console cannot listen; choose another address: %w", err)
	}
	host := addr.IP.String()
	if !addr.IP.IsLoopback() {
		a.errOut.printf("the console speaks plain HTTP, so the password and the messages can be read on the network; put it behind a proxy with TLS")
	}
	if addr.IP == nil || addr.IP.IsUnspecified() {
		host = "localhost"
	}
	s := &consoleServer{url: "http://" + net.JoinHostPort(host, strconv.Itoa(l.Addr().(*net.TCPAddr).Port)) + "/", access: access, ended: make(chan struct{})}
	log := a.logger(slog.LevelWarn)
	s.http = &http.Server{
		Handler: access.guard(log, s), ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 5 * time.Minute, IdleTimeout: 2 * time.Minute,
	}
	go func() {
		defer close(s.ended)
		s.err = s.http.Serve(l)
	}()
	return s, nil
}

func (s *consoleServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h := s.handler.Load(); h != nil {
		(*h).ServeHTTP(w, r)
	} else {
		showConnecting(w, r)
	}
}

// serve gives the requests to h, and returns when ctx ends.
func (s *consoleServer) serve(ctx context.Context, h http.Handler) error {
	s.handler.Store(&h)
	select {
	case <-ctx.Done():
		return nil
	case <-s.ended:
		return fmt.Errorf("the console has stopped serving: %w", s.err)
	}
}

func (s *consoleServer) close() {
	_ = s.http.Close()
	<-s.ended
}
