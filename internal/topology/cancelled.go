package topology

// RabbitMQ 3.13 and 4.2 do not requeue what a cancelled subscription to a quorum queue still holds when
// its node crashes. That stays unacked until the queue's leader changes while the node is up. Another,
// live subscription on the same channel prevents it, and so does a single active consumer.

// KeptAfterCrash says what to do about messages that are missing for that reason.
const KeptAfterCrash = `see "Messages stay unacked after a crash" in the runbook`
