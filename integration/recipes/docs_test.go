package recipes_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The root module compiles the page's "go" blocks, but it cannot import GORM. So they are fenced as "golang".
func TestThePageQuotesTheRecipes(t *testing.T) {
	read := func(pattern string) string {
		paths, err := filepath.Glob(pattern)
		must(t, err)
		var all []byte
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			all = append(all, text...)
		}
		return "\n" + strings.ReplaceAll(string(all), "\r\n", "\n")
	}
	page := read("../../docs/sqlc-and-gorm.md")
	for language, files := range map[string]string{"golang": "*shop/*.go", "sql": "*shop/*.sql", "yaml": "*shop/*.yaml"} {
		blocks := regexp.MustCompile("(?ms)^```"+language+"(\n.*?)^```").FindAllStringSubmatch(page, -1)
		if len(blocks) == 0 {
			t.Errorf("the page has no %s block", language)
		}
		source := read(files)
		for _, block := range blocks {
			if !strings.Contains(source, block[1]) {
				t.Errorf("this block of the page is not in %s:%s", files, block[1])
			}
		}
	}
}
