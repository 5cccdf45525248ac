package check

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

var shellSafe = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// rabbitmqctl returns a command line.
func rabbitmqctl(verb string, options []string, args ...string) string {
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		args = append([]string{"--"}, args...)
	}
	words := slices.Concat([]string{"rabbitmqctl", verb}, options, args)
	for i := range words {
		words[i] = quoteShell(words[i])
	}
	return strings.Join(words, " ")
}

// vhostOption returns the arguments that select v in a command.
func (v *vhost) vhostOption() []string {
	if strings.HasPrefix(v.name, "-") {
		return []string{"--vhost=" + v.name}
	}
	return []string{"-p", v.name}
}

func quoteShell(word string) string {
	if shellSafe.MatchString(word) {
		return word
	}
	if escapeText(word) == word {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return "$'" + escapeBytes(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(word), `\%03o`) + "'"
}

// quotePattern returns a pattern for exactly this text.
func quotePattern(text string) string { return escapeText(regexp.QuoteMeta(text)) }

// escapeText escapes the characters that a terminal might interpret or hide.
func escapeText(text string) string { return escapeBytes(text, `\x%02x`) }

func escapeBytes(text, format string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			b.WriteString(text[:size])
		} else {
			for i := range size {
				fmt.Fprintf(&b, format, text[i])
			}
		}
		text = text[size:]
	}
	return b.String()
}

// toJSON returns a value of the broker's as one line that is safe to print.
func toJSON(value any) string {
	var encoded, b strings.Builder
	e := json.NewEncoder(&encoded)
	e.SetEscapeHTML(false)
	_ = e.Encode(value) // it was decoded from JSON, or is a number or a string
	for _, r := range strings.TrimSpace(encoded.String()) {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
