package main

import (
	"bufio"
	"errors"
	"os"
	"sync/atomic"
	"time"
)

// A relay passes on what a command writes to a pipe, in whole lines where they
// fit, so that those of several commands do not mix.
//
// Package exec's own copying does not work here. With WaitDelay, it drops output that is read
// slowly. Without it, a background process of the command blocks the worker.
type relay struct {
	in, out *os.File
	writing atomic.Bool
	done    chan error
}

func newRelay(write func([]byte) error) (*relay, error) {
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r := &relay{in: in, out: out, done: make(chan error, 1)}
	go func() {
		var failed error
		for lines := bufio.NewReaderSize(out, 32<<10); ; {
			line, err := lines.ReadSlice('\n')
			if len(line) > 0 && failed == nil { // after a failure the command can still finish
				r.writing.Store(true)
				failed = write(line)
				r.writing.Store(false)
			}
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				r.done <- failed
				return
			}
		}
	}()
	return r, nil
}

// finish waits for the remaining output after the command has ended. It gives up after a total
// of one second with nothing to write.
func (r *relay) finish() error {
	_ = r.in.Close()
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for idle := 0; idle < 100; {
		select {
		case err := <-r.done:
			_ = r.out.Close()
			return err
		case <-tick.C:
			if !r.writing.Load() {
				idle++
			}
		}
	}
	_ = r.out.Close()
	return <-r.done
}
