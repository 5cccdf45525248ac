package dispatch

// A fifo is a queue of Tasks, linked through them so that it never allocates.
type fifo struct {
	head, tail *Task
	len        int
}

func (q *fifo) push(t *Task) {
	if t.next = nil; q.tail == nil {
		q.head = t
	} else {
		q.tail.next = t
	}
	q.tail = t
	q.len++
}

func (q *fifo) pop() *Task {
	t := q.head
	if t == nil {
		return nil
	}
	if q.head, t.next = t.next, nil; q.head == nil {
		q.tail = nil
	}
	q.len--
	return t
}

func (q *fifo) pushFront(t *Task) {
	if t.next, q.head = q.head, t; q.tail == nil {
		q.tail = t
	}
	q.len++
}

// remove passes the Tasks that match to drop, in order. They are unlinked, so that
// a Task that someone keeps does not keep the rest.
func (q *fifo) remove(match func(*Task) bool, drop func(*Task)) {
	for range q.len {
		if t := q.pop(); match(t) {
			drop(t)
		} else {
			q.push(t)
		}
	}
}
