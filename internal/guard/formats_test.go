package guard

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// headerConstant matches a constant that names a header, in full or after the prefix for dropped values.
var headerConstant = regexp.MustCompile(`(?m)^(?:const |\t)\w+ += (originalPrefix \+ "[a-z-]+"|"(?:x-)?ackq-[a-z-]+")`)

func TestEveryHeaderIsInTheFormatsPage(t *testing.T) {
	root := os.DirFS("../..")
	page, err := fs.ReadFile(root, "docs/formats.md")
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	err = fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "bench", "examples", "integration"}, path) {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, path)
		for _, m := range headerConstant.FindAllSubmatch(source, -1) {
			name := strings.Trim(strings.Replace(string(m[1]), `originalPrefix + "`, "ackq-original-", 1), `"`)
			found = append(found, name)
			// A prefix is followed by a placeholder, such as <ttl>.
			if !regexp.MustCompile("`" + name + "[`=<]").Match(page) {
				t.Errorf("%s has the header %s; describe it in docs/formats.md", path, name)
			}
		}
		return err
	})
	if err != nil || !slices.Contains(found, "ackq-attempt") || !slices.Contains(found, "ackq-original-user-id") {
		t.Errorf("the search for headers found only %q: %v", found, err)
	}
}
