package partition

import "math/bits"

// hashSeed is that of RabbitMQ's stream clients.
const hashSeed = 104729

// Of returns the partition of a key. It is 0 for fewer than two partitions.
func Of(key string, partitions int) int {
	if partitions < 2 {
		return 0
	}
	return int(uint64(murmur3(key)) % uint64(partitions))
}

// murmur3 is MurmurHash3, x86, 32 bits.
func murmur3(key string) uint32 {
	mix := func(chunk string) uint32 {
		var k uint32
		for i := range len(chunk) {
			k |= uint32(chunk[i]) << (8 * i)
		}
		return bits.RotateLeft32(k*0xcc9e2d51, 15) * 0x1b873593
	}
	h, rest := uint32(hashSeed), key
	for ; len(rest) >= 4; rest = rest[4:] {
		h = bits.RotateLeft32(h^mix(rest[:4]), 13)*5 + 0xe6546b64
	}
	h ^= mix(rest) ^ uint32(len(key))
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return h ^ h>>16
}
