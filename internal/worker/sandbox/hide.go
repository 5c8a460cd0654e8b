package sandbox

import "countersign/internal/host/disk"

// RealPaths turns the paths that a sandbox must not show into what Spec.Hide takes.
//
// Those among them that are workspaces' roots may be replaced with a link at any moment. Such a link
// is not followed and its root is left out, or one agent could hide any folder from all the others.
func RealPaths(hidden []string, roots map[string]bool) (paths []string) {
	for _, path := range hidden {
		// guard "sandbox: a swapped root is not followed"
		if !roots[path] {
			paths = append(paths, disk.Resolve(path))
			continue
		}
		if root, err := disk.Locate(path); err == nil {
			paths = append(paths, root)
		}
	}
	return paths
}
