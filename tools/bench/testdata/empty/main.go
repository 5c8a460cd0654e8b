// Command empty is the floor for any Go program's run time.
package main

func main() {}
