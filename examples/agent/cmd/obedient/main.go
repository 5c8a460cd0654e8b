// Obedient is the example agent without the model SDKs, which are slow to compile. The gate and the demo use it.
package main

import (
	"countersign/examples/agent/loop"
	"countersign/examples/agent/obedient"
)

func main() {
	loop.Main(func(task string) (loop.Model, error) { return obedient.New(task), nil })
}
