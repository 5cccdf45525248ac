package environ

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var nameAndMore = regexp.MustCompile(`^(\s*[^\s:@/]*)(?:[:@/]|\s+\S)`)

// unknownError describes a variable that ackq does not have.
func unknownError(name string) error {
	// In a line such as "ACKQ_URL: amqp://user:password@host", the value is a part of the name.
	if m := nameAndMore.FindStringSubmatch(name); m != nil {
		return fmt.Errorf("%s has more text before its =; write NAME=value, with only A to Z, 0 to 9 and _ in the name", show(m[1]))
	}
	return fmt.Errorf("%s is not a variable of ackq; %s", show(name), suggestVariable(strings.Trim(normalize(name), "_")))
}

// show quotes a name that has white space, a terminal escape or a letter that only looks like ASCII.
func show(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return strconv.QuoteToASCII(name)
	}
	return name
}

// suggestVariable returns the fix for an unknown variable, given its normalized name.
func suggestVariable(name string) string {
	if near := nearest(name, slices.Concat(processVariables(), commandVariables())); near != "" {
		return "did you mean " + near + "?"
	}
	words := strings.Split(name, "_")[1:]
	forQueue := len(words) > 0 && nearest(words[0], []string{"QUEUE", "STREAM"}) != ""
	if forQueue {
		words = words[1:]
	}
	for _, n := range []int{2, 1} { // a setting has one word or two
		if len(words) < n {
			continue
		}
		queue, end := strings.Join(words[:len(words)-n], "_"), strings.Join(words[len(words)-n:], "_")
		what := nearest(setting(end), settings())
		if end == "TIMEOUT" && forQueue {
			what = handlerTimeout
		}
		if what != "" && (n == 1 || what == handlerTimeout) {
			return "did you mean " + what.of(cmp.Or(queue, "<NAME>")) + "?"
		}
	}
	if forQueue {
		return fmt.Sprintf("use %s<NAME>_ and then one of %s", queuePrefix, settings())
	}
	return fmt.Sprintf("unset it, or use one of %s or %s<NAME>_<SETTING>", processVariables(), queuePrefix)
}

// suggestQueue returns the fix for a variable that matches none of names.
func suggestQueue(o override, names []string) string {
	if len(names) == 0 {
		return "unset it"
	}
	queues := make([]string, len(names))
	for i, name := range names {
		queues[i] = normalize(name)
	}
	if near := nearest(o.queue, queues); near != "" {
		return "did you mean " + o.setting.of(near) + "?"
	}
	return fmt.Sprintf("unset it, or use one of %s in place of %s", slices.Compact(queues), o.queue)
}

// nearest returns the candidate that is a likely spelling of word, or "".
func nearest[T ~string](word T, candidates []T) (best T) {
	least := 3
	if len(strings.TrimPrefix(string(word), prefix)) < 5 {
		least = 2 // two edits turn a short word into any other
	}
	for _, c := range candidates {
		if d := distance(string(word), string(c)); d < least {
			best, least = c, d
		}
	}
	return best
}

// distance counts the bytes to insert, delete, replace or swap to turn a into b.
func distance(a, b string) int {
	twoBack, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = 1 + min(last[j], row[j-1], last[j-1])
			if a[i-1] == b[j-1] {
				row[j] = last[j-1]
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], twoBack[j-2]+1)
			}
		}
		twoBack, last, row = last, row, twoBack
	}
	return last[len(b)]
}
