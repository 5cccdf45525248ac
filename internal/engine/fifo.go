package engine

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

// moveToFront moves the first n Tasks that match to the front, and returns how many it found.
func (q *fifo) moveToFront(n int, match func(*Task) bool) int {
	var matched, passed fifo // both in reverse order
	for matched.len < n && q.len > 0 {
		if t := q.pop(); match(t) {
			matched.pushFront(t)
		} else {
			passed.pushFront(t)
		}
	}
	found := matched.len
	for _, back := range []fifo{passed, matched} {
		for back.len > 0 {
			q.pushFront(back.pop())
		}
	}
	return found
}
