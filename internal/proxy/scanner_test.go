package proxy

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"testing"
)

func frame(kind byte, payload []byte) []byte {
	head := binary.BigEndian.AppendUint32([]byte{kind, 0, 1}, uint32(len(payload)))
	return slices.Concat(head, payload, []byte{0xCE})
}

func methodFrame(class, method byte, args string) []byte {
	return frame(frameMethod, append([]byte{0, class, 0, method}, args...))
}

func TestScannerFindsMethodsHoweverTheStreamIsSplit(t *testing.T) {
	ack := methodFrame(Basic, BasicAck, "123456789")
	stream := slices.Concat([]byte(protocolHeader),
		methodFrame(Channel, ChannelOpen, ""),
		frame(8, nil),
		methodFrame(Basic, BasicPublish, "key"),
		frame(3, ack), // a body that looks like a frame
		frame(frameMethod, []byte{0}),
		ack, ack)
	want := map[methodID]int{{Channel, ChannelOpen}: 1, {Basic, BasicPublish}: 1, {Basic, BasicAck}: 2}

	for size := 1; size <= len(stream); size++ {
		var m methods
		var s scanner
		for part := range slices.Chunk(stream, size) {
			m.observe(&s, part)
		}
		if !maps.Equal(m.sent, want) {
			t.Fatalf("in reads of %d bytes: counted %v, want %v", size, m.sent, want)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	message := slices.Concat(methodFrame(Basic, BasicPublish, "key"), frame(2, make([]byte, 60)), frame(3, make([]byte, 256)))
	data := bytes.Repeat(message, 128)
	var m methods
	var s scanner
	m.observe(&s, []byte(protocolHeader))
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		m.observe(&s, data)
	}
}
