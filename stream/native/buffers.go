package native

import (
	"math/bits"
	"sync"
)

// sizeClasses is how many sizes of buffer are reused: the powers of two up to 4 MiB.
const sizeClasses = 23

// A bufferPool holds the buffers for chunks that are not in use.
type bufferPool [sizeClasses]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

// bufferSize returns the memory that a buffer for size bytes takes.
func bufferSize(size int) int {
	if class := sizeClass(size); class < sizeClasses {
		return 1 << class
	}
	return size
}

func (p *bufferPool) get(size int) *[]byte {
	if class := sizeClass(size); class < sizeClasses {
		if b, ok := p[class].Get().(*[]byte); ok {
			*b = (*b)[:size]
			return b
		}
	}
	b := make([]byte, size, bufferSize(size))
	return &b
}

func (p *bufferPool) put(b *[]byte) {
	if class := sizeClass(cap(*b)); class < sizeClasses {
		p[class].Put(b)
	}
}
