package native

import "math/bits"

// sizeClasses is how many sizes of buffer are reused: the powers of two up to 4 MiB.
const sizeClasses = 23

// A bufferPool holds the buffers for chunks that are not in use. A sync.Pool would lose them at
// each garbage collection, and a fast reader causes a hundred of those in a second.
type bufferPool struct {
	free  [sizeClasses][][]byte
	bytes int
}

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

// bufferSize returns the memory that a buffer for size bytes takes.
func bufferSize(size int) int {
	if class := sizeClass(size); class < sizeClasses {
		return 1 << class
	}
	return size
}

func (p *bufferPool) get(size int) []byte {
	class := sizeClass(size)
	if class >= sizeClasses || len(p.free[class]) == 0 {
		return make([]byte, size, bufferSize(size))
	}
	last := len(p.free[class]) - 1
	b := p.free[class][last]
	p.free[class][last], p.free[class], p.bytes = nil, p.free[class][:last], p.bytes-cap(b)
	return b[:size]
}

// put keeps b, and no more than limit bytes in all. To make room it drops all others, whose sizes may be out of use.
func (p *bufferPool) put(b []byte, limit int) {
	if p.bytes+cap(b) > limit {
		*p = bufferPool{}
	}
	if class := sizeClass(cap(b)); class < sizeClasses && cap(b) <= limit {
		p.free[class], p.bytes = append(p.free[class], b), p.bytes+cap(b)
	}
}
