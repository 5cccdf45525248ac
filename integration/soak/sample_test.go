package soak_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"
)

type column int

const (
	goroutines column = iota
	sockets           // of the process: the proxies' and the embedded broker's too
	heapBytes
	heapObjects
	ownBytes // see ownHeap
	ownObjects

	// The broker counts these, in the test's vhost.
	connections
	streamConnections
	channels
	consumers
	queues
	exchanges
	bindings

	numColumns
)

// columns says by how much each may grow. A few goroutines, channels and bindings come with their first use.
var columns = [numColumns]struct {
	name      string
	tolerance int64
}{
	goroutines: {"goroutines", 3}, sockets: {"sockets", 0},
	heapBytes: {"heap-bytes", 512 << 10}, heapObjects: {"heap-objects", 1500},
	ownBytes: {"own-bytes", 48 << 10}, ownObjects: {"own-objects", 60},
	connections: {"conns", 0}, streamConnections: {"stream-conns", 0}, channels: {"channels", 2}, consumers: {"consumers", 0},
	queues: {"queues", 0}, exchanges: {"exchanges", 0}, bindings: {"bindings", 2},
}

// unknown is the value of a column that this broker or system cannot count.
const unknown = -1

type sample struct {
	age    time.Duration
	round  int
	values [numColumns]int64
}

// sample is called between rounds.
func (w *world) sample(age time.Duration) sample {
	s := sample{age: age, round: w.rounds}
	v := &s.values
	w.countOnBroker(v[connections:])
	// A goroutine can end after the Close that stopped it has returned, and the console reads by itself.
	v[goroutines], v[sockets] = int64(runtime.NumGoroutine()), countSockets()
	for range 5 {
		time.Sleep(pollInterval)
		v[goroutines], v[sockets] = min(v[goroutines], int64(runtime.NumGoroutine())), min(v[sockets], countSockets())
	}
	own := ownHeap().total()
	v[ownBytes], v[ownObjects] = own.bytes, own.objects
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	v[heapBytes], v[heapObjects] = int64(stats.HeapAlloc), int64(stats.HeapObjects)
	return s
}

func countSockets() (n int64) {
	const dir = "/proc/self/fd"
	files, err := os.ReadDir(dir)
	if err != nil {
		return unknown
	}
	for _, f := range files {
		if target, _ := os.Readlink(filepath.Join(dir, f.Name())); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

// countsInErlang gives the columns from connections on. The broker tracks stream connections among the others.
const countsInErlang = `
	Protocols = [element(7, C) || C <- rabbit_connection_tracking:list(V)],
	Streams = length([P || P <- Protocols, P =/= {0,9,1}]),
	list_to_tuple([length(Protocols) - Streams, Streams | [length(L) || L <- [
		[C || C <- rabbit_channel:info_all([vhost]), C =:= [{vhost, V}]],
		rabbit_amqqueue:consumers_all(V), rabbit_amqqueue:list(V), rabbit_exchange:list(V), rabbit_binding:list(V)]]]).`

func (w *world) countOnBroker(counts []int64) {
	if w.vhost == "" {
		for i := range counts {
			counts[i] = unknown
		}
		return
	}
	answer := w.eval(countsInErlang)
	fields := strings.Split(strings.Trim(answer, "{}"), ",")
	if len(fields) != len(counts) {
		w.t.Fatalf("want %d counts from the broker, got %s", len(counts), answer)
	}
	for i, field := range fields {
		var err error
		counts[i], err = strconv.ParseInt(field, 10, 64)
		must(w.t, err)
	}
}

func (w *world) brokerNames() string {
	return w.eval(`lists:sort([{K, N} || {resource, _, K, N} <- rabbit_amqqueue:list_names(V) ++ [element(2, X) || X <- rabbit_exchange:list(V)]]).`)
}

// eval runs Erlang on the broker, with the vhost as V.
func (w *world) eval(code string) string {
	return w.mq.Ctl(w.t, "eval", fmt.Sprintf("V = <<%q>>, %s", w.vhost, code))
}

func printHeading(out io.Writer) {
	printRow(out, "time", "round", func(c column) string { return columns[c].name })
}

func (s sample) print(out io.Writer) {
	printRow(out, s.age.Round(time.Second).String(), strconv.Itoa(s.round), func(c column) string {
		if s.values[c] == unknown {
			return "-"
		}
		return strconv.FormatInt(s.values[c], 10)
	})
}

func printRow(out io.Writer, first, second string, cell func(column) string) {
	row := fmt.Sprintf("%7s %5s", first, second)
	for c := range numColumns {
		row += fmt.Sprintf(" %*s", len(columns[c].name), cell(c))
	}
	_, _ = fmt.Fprintln(out, row)
}
