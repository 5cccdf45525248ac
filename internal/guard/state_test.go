package guard

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// changing returns the package-level variables in file that hold state: those
// with no first value, those with a lock in their type, and those that are assigned to.
func changing(file *ast.File) (names []string) {
	declared := map[ast.Node]bool{}
	for _, decl := range file.Decls {
		if gen, ok := decl.(*ast.GenDecl); ok && gen.Tok == token.VAR {
			for _, spec := range gen.Specs {
				v, locks := spec.(*ast.ValueSpec), false
				ast.Inspect(v, func(n ast.Node) bool {
					id, ok := n.(*ast.Ident)
					locks = locks || ok && slices.Contains([]string{"Mutex", "RWMutex", "Map", "Pool", "atomic"}, id.Name)
					_, isFunc := n.(*ast.FuncLit)
					return !isFunc
				})
				if declared[v] = true; (len(v.Values) == 0 || locks) && v.Names[0].Name != "_" && types.ExprString(v.Type) != "embed.FS" {
					names = append(names, v.Names[0].Name)
				}
			}
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		if assign, ok := n.(*ast.AssignStmt); ok {
			for _, target := range assign.Lhs {
				if index, ok := target.(*ast.IndexExpr); ok {
					target = index.X
				}
				if id, ok := target.(*ast.Ident); ok && id.Obj != nil {
					if v, ok := id.Obj.Decl.(*ast.ValueSpec); ok && declared[v] {
						names = append(names, id.Name)
					}
				}
			}
		}
		return true
	})
	return names
}

func TestNoPackageHasVariablesThatChange(t *testing.T) {
	const bad = "package p\nvar a int\nvar b = new(sync.Mutex)\nvar c, d = map[int]int{}, 1\nfunc f() { c[1] = d; d := 2; d = 3 }"
	if file, err := parser.ParseFile(token.NewFileSet(), "", bad, 0); err != nil || !slices.Equal(changing(file), []string{"a", "b", "c"}) {
		t.Fatalf("the check does not work: %v", err)
	}
	out, err := exec.Command("go", "list", "-f", `{{range .GoFiles}}{{$.ImportPath}}|{{$.Dir}}/{{.}}{{"\n"}}{{end}}`, module+"...").Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		pkg, path, ok := strings.Cut(strings.TrimSpace(line), "|")
		if !ok || pkg == module+"internal/bubble" || strings.HasPrefix(pkg, module+"integration") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		if names := changing(file); len(names) > 0 {
			t.Errorf("%s has package-level state: %v", path, names)
		}
	}
}
