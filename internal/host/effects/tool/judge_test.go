package tool

import (
	"testing"
)

func TestDestinationIsOnePlaceOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Buyer@Shop.example": "buyer@shop.example", "+15555550123": "+15555550123", "general": "general",
		"HTTPS://Shop.example:443/a?b": "https://shop.example", "www.shop.example/a": "www.shop.example",
		"a@x.example,b@shop.example": "", "b@shop.example a@x.example": "", "a%x.example@shop.example": "", "": "",
		"https://shop.example@x.example": "", `https://x.example\.shop.example`: "", "x.example/@shop.example": "", "a,b": "",
	} {
		if got, ok := destination(text); ok != (want != "") || ok && got != want {
			t.Errorf("%q gives %q, %v", text, got, ok)
		}
	}
}
