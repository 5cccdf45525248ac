package native

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// The codecs of a batch, as the protocol numbers them.
const (
	codecNone = iota
	codecGzip
	codecSnappy
	codecLZ4
	codecZstd
)

// maxUnpacked is the largest batch that is read. Compressed, a batch has to fit a frame, which is 1 MiB by default.
const maxUnpacked = 256 << 20

// unpack returns the entries in a batch, which may take up to limit bytes.
func unpack(batch entry, limit int64) ([]byte, error) {
	entries, err := decompress(batch, limit)
	if err == nil && !holdsMessages(entries, batch.messages) {
		err = fmt.Errorf("it does not hold the %d messages that it should", batch.messages)
	}
	if err != nil {
		return nil, fmt.Errorf("the batch that it is in cannot be read: %w", err)
	}
	return entries, nil
}

func holdsMessages(entries []byte, n int64) bool {
	for ; n > 0; n-- {
		e, rest, ok := nextEntry(entries)
		if entries = rest; !ok || e.isBatch {
			return false
		}
	}
	return true
}

func decompress(batch entry, limit int64) (_ []byte, err error) {
	var r io.Reader
	switch packed := bytes.NewReader(batch.data); batch.codec {
	case codecNone:
		return batch.data, nil
	case codecGzip:
		if r, err = gzip.NewReader(packed); err != nil {
			return nil, err
		}
	case codecSnappy:
		r = s2.NewReader(packed, s2.ReaderMaxBlockSize(64<<10)) // which is Snappy's largest
	case codecLZ4:
		r = lz4.NewReader(packed)
	case codecZstd:
		z, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnpacked))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		r = z
	default:
		return nil, fmt.Errorf("it has codec %d; publish with gzip, Snappy, LZ4 or Zstandard", batch.codec)
	}

	// The size that the publisher gives is only a hint: some leave out the sizes of the messages.
	var out bytes.Buffer
	out.Grow(int(min(batch.unpacked, 1<<20)) + 4*int(batch.messages) + bytes.MinRead)
	if n, err := out.ReadFrom(io.LimitReader(r, limit+1)); n > limit {
		return nil, fmt.Errorf("it has over %d MiB; publish smaller batches", limit>>20)
	} else if err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}
