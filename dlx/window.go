package dlx

import (
	"fmt"
	"os"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const (
	firstWindow = 4
	maxWindow   = 1024
	windowBytes = 16 << 20
)

// A window holds the letters of one subscription until they are dealt with.
//
// The broker limits a window by count alone, so its size is a guess from the letters
// before. When large ones follow small ones, the bodies beyond windowBytes wait in a
// temporary file. Requeueing them instead would change their order.
type window struct {
	letters []slot
	bytes   int
	file    *os.File
	end     int64 // of file
}

type slot struct {
	amqp.Delivery
	offset int64 // of the body in the file
	length int   // 0 if the body is in memory
	acked  bool
}

func (w *window) add(d amqp.Delivery) {
	s := slot{Delivery: d}
	if w.bytes > windowBytes && len(d.Body) > 0 && w.spill(d.Body) {
		s.Body, s.offset, s.length = nil, w.end, len(d.Body)
		w.end += int64(s.length)
	}
	w.bytes += len(d.Body) + field.Size(d.Headers)
	w.letters = append(w.letters, s)
}

// spill reports whether it wrote body at the end of the file. Without a usable
// temporary directory, the body stays in memory.
func (w *window) spill(body []byte) bool {
	if w.file == nil {
		f, err := os.CreateTemp("", "ackq-dlx-")
		if err != nil {
			return false
		}
		w.file = f
		_ = os.Remove(f.Name()) // so that a crash leaves nothing behind; Windows refuses
	}
	_, err := w.file.WriteAt(body, w.end)
	return err == nil
}

// letter returns the one at i. Its body may be the window's own.
func (w *window) letter(i int) (amqp.Delivery, error) {
	s := w.letters[i]
	if s.length > 0 {
		s.Body = make([]byte, s.length)
		if _, err := w.file.ReadAt(s.Body, s.offset); err != nil {
			return amqp.Delivery{}, fmt.Errorf("read a large letter back from the temporary directory: %w", err)
		}
	}
	return s.Delivery, nil
}

// markAcked notes that the letters with these delivery tags, which must be rising, are gone.
func (w *window) markAcked(tags []uint64) {
	for i := range w.letters {
		if _, found := slices.BinarySearch(tags, w.letters[i].DeliveryTag); found {
			w.letters[i].acked = true
		}
	}
}

// nextSize returns how many letters to ask for after this window, which is not
// empty. It aims at half of windowBytes, so that the file is rarely needed.
func (w *window) nextSize(size int) int {
	mean := w.bytes/len(w.letters) + 1
	return max(1, min(4*size, maxWindow, windowBytes/2/mean))
}

func (w *window) reset() {
	if w.file != nil {
		_ = w.file.Close()
		_ = os.Remove(w.file.Name())
	}
	clear(w.letters)
	*w = window{letters: w.letters[:0]}
}
