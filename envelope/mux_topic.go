package envelope

import "strings"

// topicWords appends the words of a routing key or pattern to words. As in
// RabbitMQ, the empty key has none, and "a." has two.
func topicWords(words []string, key string) []string {
	for more := key != ""; more; {
		var word string
		word, key, more = strings.Cut(key, ".")
		words = append(words, word)
	}
	return words
}

func topicMatches(pattern, key []string) bool {
	return matchWords(pattern, key, func(want, word string) bool { return want == "*" || want == word })
}

// topicCovers reports that wide matches every key that narrow does. It misses a few
// such pairs, as "*.#" and "#.a".
func topicCovers(wide, narrow []string) bool {
	return matchWords(wide, narrow, func(want, word string) bool { return want == "*" && word != "#" || want == word })
}

// matchWords goes back only to the latest "#", so no key can make it take more than
// len(pattern) * len(words) steps.
func matchWords(pattern, words []string, matches func(want, word string) bool) bool {
	p, afterHash, resume := 0, -1, 0
	for w := 0; w < len(words); {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			p++
			afterHash, resume = p, w
		case p < len(pattern) && matches(pattern[p], words[w]):
			p, w = p+1, w+1
		case afterHash >= 0:
			resume++
			p, w = afterHash, resume
		default:
			return false
		}
	}
	for p < len(pattern) && pattern[p] == "#" {
		p++
	}
	return p == len(pattern)
}
