//go:build unix

package integration_test

import (
	"strconv"

	"github.com/ackq/ackq/internal/partition"
)

func (c *cli) partitions() {
	layout := c.declareParts(2)
	number := 0
	for partition.Of(strconv.Itoa(number), 2) == number {
		number++
	}
	key := strconv.Itoa(number)
	own := layout.QueueName(partition.Of(key, 2))
	c.ackq("a\n", 0, "published 1 message", "publish", key, "--exchange", c.queue)
	c.ackq("b\n", 0, "published 1 message", "publish", c.queue, "--partition-key", key)
	c.holds(own, 2)
	c.ackq("", 1, "partitioned queue", "tail", c.queue)
	c.denyMemberQueues()
	c.ackq("", 0, `"queue":"`+own+`","owner":"","ready":2,"backlog":2`, "status", c.queue, "--json", "--url", c.url)
	c.ackq("", 0, "the owners are unknown", "status", c.queue, "--skip-retries", "--url", c.url)

	c.proxy.DenyPassive(anyName)
	c.ackq("", 0, "pass --partitions", "publish", key, "--exchange", c.queue, "--url", c.url)
	c.ackq("c\n", 0, "published 1 message", "publish", key, "--exchange", c.queue, "--partitions=2", "--url", c.url)
	c.holds(own, 3)
}
