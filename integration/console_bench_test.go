//go:build linux

package integration_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/header"
)

// BenchmarkConsole goes from the first page of a new "ackq console" to the dead letters, and asks for
// that page again as a browser does.
//
// It reports the median of the runs, and for paging and filtering that of the slowest page.
func BenchmarkConsole(b *testing.B) {
	program := build(b, "cmd/ackq")
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			queue := mq.Queue(b)
			parkOrders(b, queue, n)
			figures := map[string][]float64{}
			for b.Loop() {
				for unit, value := range measureConsole(b, program, queue, n) {
					figures[unit] = append(figures[unit], value)
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range figures {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
				b.Logf("%s: %.0f", unit, values)
			}
		})
	}
}

// parkOrders adds n letters of 256 B, with four causes and no two errors alike.
func parkOrders(b *testing.B, queue string, n int) {
	conn, err := broker.Dial(b.Context(), mq.URL(b))
	if err == nil {
		defer conn.Close()
		err = conn.DeclareQueue(b.Context(), queue, broker.QueueOptions{})
	}
	if err != nil {
		b.Fatal(err)
	}
	causes := []string{"order %d: the card was declined", "dial tcp 192.0.2.1:%d: i/o timeout", "no account for buyer%d@example.com", "the ledger refused entry %d"}
	batch := make([]amqp.Publishing, 5000)
	for sent := 0; sent < n; sent += len(batch) {
		for i := range batch {
			d := amqp.Delivery{
				MessageId: strconv.Itoa(sent + i), Type: []string{"charge", "refund"}[i%2], ContentType: "application/json", DeliveryMode: amqp.Persistent,
				Headers: amqp.Table{"region": strconv.Itoa(i % 7)}, Body: fmt.Appendf(nil, `{"order":"%08d","note":"%s"}`, sent+i, strings.Repeat("x", 226)),
			}
			batch[i], _ = header.Copy(&d, header.History{Queue: queue, Attempts: 5, Error: fmt.Sprintf(causes[i%4], sent+i), FailedAt: time.Now()}, 1<<16)
		}
		mq.Publish(b, "", queue+".dlq", batch...)
	}
}

func measureConsole(b *testing.B, program, queue string, n int) map[string]float64 {
	c := startConsole(b, program, mq.URL(b), queue)
	defer c.kill()
	c.await("", ",000 dead letters of")
	since := func(t time.Time) float64 { return time.Since(t).Seconds() * 1000 }
	list, start := "letters?queue="+queue, time.Now()
	page := c.get(list)
	for len(linkQueries(page, "letter")) < 50 {
		time.Sleep(300 * time.Millisecond)
		page = c.get(list)
	}
	figures := map[string]float64{"ms-first-page": since(start)}
	for strings.Contains(page, "data-fast") {
		time.Sleep(300 * time.Millisecond)
		page = c.get(list)
	}
	figures["ms-grouped"] = since(start)
	if !strings.Contains(page, fmt.Sprintf("viewBox=\"0 0 %d 1\"", n)) || strings.Count(page, `id="cause-`) != 4 {
		b.Fatalf("it has not grouped them all:\n%.4000s", page)
	}
	cause := regexp.MustCompile(`id="cause-(\w+)`).FindStringSubmatch(page)[1]
	for unit, queries := range map[string][]string{
		"ms-paging":    {"page=2", "page=" + strconv.Itoa(n/100), "page=" + strconv.Itoa(n/50)},
		"ms-filtering": {"cause=" + cause, "type=refund", "header=region%3D3", "within=24h", "error=declined", "body=00099999"},
	} {
		for _, query := range queries {
			start := time.Now()
			if len(linkQueries(c.get(list+"&"+query), "letter")) == 0 {
				b.Fatal("no letters for", query)
			}
			figures[unit] = max(figures[unit], since(start))
		}
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
	if err != nil {
		b.Fatal(err)
	}
	kib, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	figures["MiB-peak"] = kib / 1024
	return figures
}
