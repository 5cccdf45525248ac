package stream

import byKey "github.com/ackq/ackq/internal/partition"

// Partition returns which of a super stream's partitions a key belongs to, as
// RabbitMQ's stream clients compute it. That number, in decimal, is the routing
// key on the super stream's exchange. It is 0 for fewer than two partitions.
func Partition(key string, partitions int) int { return byKey.Of(key, partitions) }
