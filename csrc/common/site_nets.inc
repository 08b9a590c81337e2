case 5: return body(SiteNet<5,3,3,0>{});
