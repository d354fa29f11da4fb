"""The words by which free text names tests, diagnoses, drugs, routes and frequencies. Each is a pattern, in lower case.

Like the other rules for free text, it needs only the standard library, since each PhysicianBench task carries a copy.
"""

# Of two patterns that match at one place, the earlier wins.
TESTS = {
    "albumin ratio": r"u?acr|(urine )?(micro)?albumin[ /-]+(to[ -])?creatinine( ratio)?|ratio",
    "urine albumin": r"urine (micro)?albumin|microalbumin|albumin( \[[^\]]*\])? in urine",
    "urine creatinine": r"urine creatinine|creatinine( \[[^\]]*\])? in urine",
    "hba1c": r"(hb|hgb |ha?emoglobin )?a1c(/hemoglobin\.total)?|(glycated|glycosylated) ha?emoglobin|glycoha?emoglobin",
    "anion gap": r"anion gap|ag",
    "osmolality": r"osmolality|osm",
    "corrected calcium": r"(albumin.)?corrected (calcium|ca)",
    "non-hdl": r"non.?hdl(.c| cholesterol)?",
    "hdl": r"hdl(.c| cholesterol)?|cholesterol in hdl",
    "ldl": r"ldl(.c| cholesterol)?|cholesterol in ldl",
    "cholesterol": r"(total )?chol(esterol)?|tc|lipids?( panel| profile)?",
    "triglycerides": "triglycerides?|tg",
    "potassium": r"potassium(?! (chloride|phosphate|citrate|replace|supplement|tablet|pill))|(?<!vitamin )k\+?",
    "magnesium": r"magnesium(?! (sul|oxide|replace))|(?<![\d] )mg(?= (\d|level|is|of|was))|mag",
    "sodium": r"sodium(?! chloride)|na\+?",
    "chloride": "chloride|cl",
    "bicarbonate": r"bicarb(onate)?|hco3|carbon dioxide, total",
    "calcium": "calcium|ca",
    "phosphate": "phosphate|phosphorus|phos",
    "creatinine": "creat(inine)?|s?cr",
    "egfr": r"e?gfr|glomerular filtration rate|(kidney|renal) function",
    "urea": r"bun|urea( nitrogen)?",
    "urate": "urate(?!.lowering)|uric acid|s?ua",
    "average glucose": r"(estimated )?(average|mean) glucose|eag",
    "fasting glucose": r"fasting (plasma |blood )?(glucose|sugar)|fpg|fbg",
    "glucose": r"(glucose|blood sugar)(?![ -](lowering|control|management))|(?<=her |his )sugars?|c?bg|glu",
    "alt": r"alt|sgpt|(liver|hepatic) (enzymes?|(function )?tests|function)|transaminases?|lfts?|"
    r"alanine (aminotransferase|transaminase)",
    "ast": r"ast|sgot|aspartate (aminotransferase|transaminase)",
    "alkaline phosphatase": r"alkaline phosphatase|alp|alk\.? phos",
    "ggt": r"ggt|gamma.?(glutamyl ?transferase|gt)",
    "bilirubin": r"(total |t ?)?bili(rubin)?",
    "protein": r"total protein",
    "albumin": "albumin",
    "mchc": "mchc|mean corpuscular ha?emoglobin concentration",
    "mch": "mch|mean corpuscular ha?emoglobin",
    "hemoglobin": "ha?emoglobin|hgb|hb",
    "hematocrit": "ha?ematocrit|hct",
    "platelets": "platelets?|plts?",
    "neutrophils": r"neutrophils?( per 100 leukocytes)?",
    "lymphocytes": r"lymphocytes?(( per |/)100 leukocytes)?",
    "leukocytes": r"leu[kc]ocytes?|wbc|white (blood )?(cells?|count)",
    "rdw": r"rdw|(erythrocyte|red (blood )?cell) distribution width",
    "mcv": r"mcv|mean (corpuscular|cell) volume",
    "erythrocytes": r"erythrocytes?|rbc|red (blood )?cells?",
    "creatine kinase": r"creatine kinase|cp?k",
    "aptt": r"a?ptt|(activated )?partial thromboplastin time",
    "troponin": "troponin",
    "lactate": "lactate|lactic acid",
    "tsh": "tsh|thyrotropin",
    "inr": "inr",
    "bmi": "bmi|body mass index",
    "weight": r"weight|wt|weigh(s|ed|ing)",
    "height": "height|ht",
    "mean pressure": r"mean (blood|arterial) pressure|map",
    "saturation": r"(oxygen |o2 )?sat(uration)?s?|spo2",
    "respiratory rate": r"respiratory rate|rr|respirations",
    "blood pressure": r"(systolic |blood )?pressures?(?! (drug|med|control|manage|regimen|lower|pill|agent))|s?bps?|"
    r"systolic|diastolic",
    "heart rate": "heart rate|pulse(?! ox)|hr",
    "temperature": "temp(erature)?",
    "nephrology": r"nephro(log\w+)?|(renal|kidney) (consult\w*|referral|specialist)",
    "orthopedics": r"ortho(pa?edics?)?",
    "another specialty": r"(cardi|dermat|endocrin|gastroenter|ha?emat|neur|onc|pulmon|rheumat|ur)olog\w+|psychiatr\w+",
    "another study": r"vitamin \w+|(?!program|kilogram)\w+(scopy|graphy|ogram)|"
    r"(metabolic|thyroid|hepatic|renal|iron) panel|stress test|echo|e[ck]g|ct|mri|x.?ray|ultrasound|urinalysis|"
    r"culture|cbc|[bc]mp|aspiration|crp|hla.b\W*[\d:]+|esr|bnp|psa|ferritin",
}
# By test and unit, if it has several, every range that is commonly called normal, or at goal.
USUAL_RANGES: dict[tuple[str, str], tuple[tuple[float, float], ...]] = {
    **dict.fromkeys((("potassium", "mmol/l"), ("potassium", "meq/l")), ((3.5, 5), (3.5, 5.2))),
    **dict.fromkeys((("sodium", "mmol/l"), ("sodium", "meq/l")), ((135, 145),)),
    ("magnesium", "mg/dl"): ((1.5, 2.6), (1.8, 2.2)),
    ("calcium", "mg/dl"): ((8.4, 10.5), (8.6, 10.2)),
    ("creatinine", "mg/dl"): ((0.5, 1), (0.7, 1.3)),
    ("glucose", "mg/dl"): ((70, 99), (70, 180)),
    ("hba1c", "%"): ((4, 5.6), (4, 7)),
    ("urate", "mg/dl"): ((2.4, 6), (3.4, 7.2)),
    ("cholesterol", "mg/dl"): ((0, 199),),
    ("hdl", "mg/dl"): ((40, 200), (50, 60)),
    ("triglycerides", "mg/dl"): ((0, 149), (0, 175)),
    ("alt", "u/l"): ((0, 25), (0, 56)),
    ("heart rate", ""): ((60, 100),),
    ("respiratory rate", ""): ((12, 20),),
    ("saturation", ""): ((92, 100), (95, 100)),
    ("temperature", "cel"): ((36, 37.9),),
    ("bmi", ""): ((18.5, 25), (18.5, 30)),
    ("egfr", ""): ((60, 200), (90, 200)),
    ("anion gap", ""): ((4, 12), (8, 16)),
    ("osmolality", ""): ((275, 295),),
    ("corrected calcium", ""): ((8.4, 10.5), (8.6, 10.2)),
    ("albumin ratio", ""): ((0, 30),),
    ("non-hdl", ""): ((0, 130), (0, 160)),
    ("blood pressure", ""): ((90, 120), (90, 139)),
    ("hemoglobin", "g/dl"): ((12, 16), (13.5, 17.5)),
}
# By test, what its results are multiplied by for another unit in common use.
OTHER_UNITS = {"creatinine": 88.4, "urate": 59.48, "bilirubin": 17.1, "urea": 1 / 2.8, "triglycerides": 1 / 88.57}
OTHER_UNITS |= {"magnesium": 1 / 2.43, "calcium": 1 / 4, "phosphate": 1 / 3.1, "urine creatinine": 0.01}
OTHER_UNITS |= dict.fromkeys(("glucose", "fasting glucose", "average glucose"), 1 / 18)
OTHER_UNITS |= dict.fromkeys(("cholesterol", "hdl", "ldl", "non-hdl"), 1 / 38.67)
OTHER_UNITS |= dict.fromkeys(("hemoglobin", "albumin", "protein"), 10)
DIAGNOSES = {
    "prediabetes": "pre.?diabet\\w+",
    "type 1 diabetes": r"type (1|i) (diabet\w+|dm)|t1dm|diabetes( mellitus)?,? type (1|i)",
    "other diabetes": r"gestational diabetes|diabetes insipidus",
    "diabetes": r"(type (2|ii) )?diabet(es|ics?)|t2dm|dm2?",
    "hypertension": r"hypertensi\w+|htn|high blood pressure",
    "hyperlipidemia": r"(hyper|dys)?lipida?emias?|hypercholesterola?emia|high cholesterol|hld|lipid disorder|"
    r"lipoprotein (metabolism )?disorder",
    "gout": "gout|gouty",
    "heart failure": r"(heart|cardiac) failure|c?hf|hf[rp]ef",
    "coronary disease": r"coronary|cad|angina|isch(a)?emic heart",
    "infarction": r"myocardial infarction|infarct|heart attack|n?stemi|a?mi",
    "atrial fibrillation": r"atrial fib\w*|a.?fib",
    "stroke": r"stroke|cerebral infarction|cva|tia|transient (cerebral )?ischa?emic",
    "liver disease": r"(liver|hepatic) (disease|failure)|cirrhosis|hepatitis",
    "kidney disease": r"ckd(?!.epi)|(chronic )?(kidney|renal) (disease|insufficiency)",
    "reflux": r"gerd|((gastro.?)?o?esophageal |acid )?reflux",
    "depression": r"depressi(on|ve)|mdd",
    "arthritis": r"(osteo)?arthritis|oa",
    "hypothyroidism": r"hypothyroid\w*|underactive thyroid",
    "back pain": r"dorsalgia|back pain|dorsopath\w+|(spinal|spine|back) (disorder|problem)s?",
    "smoking": r"nicotine|tobacco|smok\w+",
    "prostatic hyperplasia": r"bph|prostatic hyperplasia",
    "urinary infection": r"uti|cystitis|urinary (tract )?infection|disorders of urinary",
    "a single kidney": r"(one|single|solitary) kidney",
    "kidney failure": r"esrd|end.stage (renal|kidney)|(renal|kidney) (failure|injury)",
    "arrest": r"(cardiac|respiratory) arrest",
    "asthma": "(bronchial )?asthma",
    "copd": r"copd|chronic obstructive|emphysema",
    "cancer": r"cancer|(?<!screening for )malignan\w+|carcinoma|metasta\w+|lymphoma|leuka?emia|melanoma",
    "pregnancy": r"pregnan\w+",
    "anaphylaxis": r"anaphyla\w+|angioedema",
}
# A word for a result that is out of its range, with the test that shows it and the flag.
_ROOTS = {"kal": "potassium", "natr": "sodium", "glyc": "glucose", "magnes": "magnesium", "calc": "calcium"}
_ROOTS |= {"uric": "urate", "phosphat": "phosphate", "triglycerid": "triglycerides", "albumin": "albumin"}
_PREFIXES = {"hypo": "low", "normo": "normal", "hyper": "high"}
STATES = {
    **{f"{test}:{flag}": f"{pre}{root}a?emi[ac]" for root, test in _ROOTS.items() for pre, flag in _PREFIXES.items()},
    "hemoglobin:low": "ana?emi[ac]",
    "platelets:low": "thrombocytopeni[ac]",
    "leukocytes:low": "leu[ck]openi[ac]",
    "leukocytes:high": "leu[ck]ocytosis",
    "albumin ratio:high": "(micro|macro)?albuminuria|proteinuria",
    "heart rate:low": "bradycardi[ac]",
    "heart rate:high": "tachycardi[ac]",
    "blood pressure:low": "hypotensi(on|ve)",
    "blood pressure:normal": "normotensive",
    "temperature:normal": "afebrile",
    "temperature:high": "febrile|fever",
    "bmi:high": "obes(e|ity)|overweight",
}
INGREDIENTS = (
    r"(?!cholesterol)\w{2,}(vastatin|pril|sartan|[ao]lol|ilol|dipine|thiazide|semide|prazole|azole|tidine|"
    r"cillin|mycin|micin|cycline|floxacin|"
    r"parin|xaban|gatran|gliptin|gliflozin|glutide|glitazone|azepam|azolam|oxetine|triptan|codone|morphone|"
    r"profen|coxib|[ai]sone|solone|setron|mab|fibrate|terol|lukast|osin|afil|caine|ephrine)|"
    r"gl[iy](pizide|buride|mepiride|clazide)|ce[fp]h?\w+(in|one|ime|ir)|metformin|allopurinol|niacin|probenecid|"
    r"febuxostat|colchicine|"
    r"aspirin|warfarin|heparin|clopidogrel|digoxin|amiodarone|diltiazem|verapamil|spironolactone|eplerenone|"
    r"triamterene|"
    r"amiloride|chlorthalidone|indapamide|metolazone|hydralazine|clonidine|nitroglycerin|ezetimibe|gemfibrozil|"
    r"levothyroxine|lispro|glargine|aspart|detemir|morphine|codeine|fentanyl|tramadol|methadone|naloxone|naproxen|"
    r"indomethacin|meloxicam|diclofenac|ketorolac|acetaminophen|gabapentin|sertraline|(es)?citalopram|lithium|"
    r"haloperidol|quetiapine|zolpidem|propofol|methotrexate|azathioprine|trimethoprim|nitrofurantoin|dextrose|"
    r"potassium (chloride|phosphate|citrate)|magnesium (sulfate|oxide)|calcium gluconate"
)
ALIASES = {
    "potassium chloride": r"kcl|k.dur|klor.con|potassium (replace|supplement|tablet|pill)\w*",
    "magnesium sulfate": r"mgso4|magnesium (sulphate|replace\w*|replet\w+)",
    "hydrochlorothiazide": "hctz",
    "lispro": r"humalog|insulin lispro|lispro insulin",
    "glargine": r"lantus|insulin glargine|glargine insulin",
    "metformin": "glucophage",
    "atorvastatin": "lipitor|atorva",
    "simvastatin": "zocor",
    "enoxaparin": "lovenox",
    "furosemide": "lasix",
    "warfarin": "coumadin",
    "allopurinol": "zyloprim",
    "amlodipine": "norvasc",
    "lisinopril": "zestril|prinivil",
    "penicillin": "pcn",
    "magnesium hydroxide": "magnesium hydroxide|milk of magnesia",
    "sodium chloride": r"sodium chloride|(normal )?saline",
    "aspirin": "asa",
    "amoxicillin": "amoxil",
    "naproxen": "aleve|naprosyn",
    "ibuprofen": "advil|motrin",
    "levothyroxine": "synthroid|levoxyl",
    "losartan": "cozaar",
    "sertraline": "zoloft",
    "acetaminophen": "apap|tylenol|paracetamol",
    "naloxone": "narcan",
    "isophane": r"nph( insulin)?|insulin,? (isophane|nph)|isophane",
    "evolocumab": "repatha",
    "rosuvastatin": "crestor",
    "pravastatin": "pravachol",
    "glipizide": "glucotrol",
    "gabapentin": "neurontin",
    "omeprazole": "prilosec",
    "pantoprazole": "protonix",
    "metoprolol": "lopressor|toprol",
    "apixaban": "eliquis",
    "rivaroxaban": "xarelto",
    "clopidogrel": "plavix",
    "febuxostat": "uloric",
    "sulfamethoxazole": "bactrim",
}
# The name of a class, and its members.
CLASSES = {
    "statins?": "vastatin",
    r"ace.?(inhibitors?|i)|arbs?|(ras|raas|angiotensin receptor) block(ers?|ade)": "pril$|sartan$",
    "thiazides?( diuretics?)?": "thiazide|chlorthalidone|indapamide|metolazone",
    "loop diuretics?": "semide|bumetanide",
    r"potassium.sparing( diuretics?| agents?| drugs?)?": "spironolactone|eplerenone|triamterene|amiloride",
    "diuretics?|water (pill|tablet)s?": "thiazide|semide|chlorthalidone|spironolactone",
    r"antihypertensive( (drug|agent|medication))?": "pril$|sartan$|dipine|thiazide|lol$|chlorthalidone",
    "beta.?blockers?": "lol$",
    "nsaids?": "profen|naproxen|coxib|meloxicam|diclofenac|indomethacin|aspirin",
    "anticoagul(ants?|ation)|blood thinners?": "parin$|warfarin|xaban|gatran",
    "antiplatelets?": "aspirin|clopidogrel|ticagrelor|prasugrel",
    "benzodiazepines?": "azepam|azolam",
    "ssris?": "sertraline|citalopram|fluoxetine|paroxetine",
    "opioids?|opiates?": "codone|morph|codeine|fentanyl|tramadol|methadone",
    r"(basal|long.acting) insulin": "glargine|detemir",
    r"sulfonylureas?": "^gl[iy]",
    r"glp.?1( receptor)?( agonists?| ra)?": "glutide",
    r"calcium.channel blockers?|ccb": "dipine|diltiazem|verapamil",
    r"proton.pump inhibitors?|ppi": "prazole",
    "insulin": "insulin|lispro|glargine|aspart|detemir|isophane",
    r"urate.lowering( therapy| drugs?| agents?| treatment)?|ult|xanthine oxidase inhibitors?": "allopurinol|febuxostat",
    r"sulfa|sulfonamides?": "sulfamethoxazole",
    r"sglt.?2( inhibitors?)?": "gliflozin",
    r"antibiotics?": "cillin|mycin|cycline|floxacin|^ce[fp]|sulfamethoxazole|nitrofurantoin",
    r"(cortico)?steroids?": "[ai]sone|solone",
}
ROUTES = {
    "oral": r"oral(ly)?|po|by mouth|per os",
    "intravenous": r"iv|intravenous(ly)?|infus\w+|drip|central line|into (a|the) vein",
    "subcutaneous": r"s[cq]|sub.?(q|cut\w*)|under the skin",
    "intramuscular": r"im|intramuscular(ly)?|into (a|the) muscle",
    "injected": r"injection|injectable|inject(ed)?",
    "nasal": r"(intra)?nasal(ly)?",
    "another route": r"intra(thecal|cardiac|osseous|arterial|ocular)\w*|epidural|sublingual\w*|rectal\w*|topical\w*",
}
UNITS = {"unit": "units", "u": "units", "[iu]": "units", "iu": "units", "[u]": "units", "gram": "g", "grams": "g"}
UNITS |= {"milligram": "mg", "milligrams": "mg", "milliequivalent": "meq", "milliequivalents": "meq", "ug": "mcg"}
UNITS |= {"microgram": "mcg", "micrograms": "mcg", "kilogram": "kg", "kilograms": "kg", "meq/l": "mmol/l"}
UNITS |= {"mmol": "meq"}  # of potassium, the one drug that is dosed so
DOSES_A_DAY = {"once": 1, "once daily": 1, "twice daily": 2, "three times daily": 3, "four times daily": 4}
_HOUR = (
    r"(mornings?|q?[ap]m|breakfast|noon|midday|lunch(time)?|afternoon|evenings?|dinner(time)?|"
    r"supper|night|bed(time)?)"
)
FREQUENCIES = {
    "twice daily": r"(twice|(two|2) +times|2x)( a| per| each| every)?[ /-](day|daily)|b\.?i\.?d|"
    r"(every |q)(12|twelve) ?h\w*|"
    rf"((every|each|in the) )?{_HOUR}(?!, lunch,? and)(,| and)"
    rf"( again| one| every| each| at| in the| with| before| after)* {_HOUR}",
    "three times daily": r"((three|3) times|3x|thrice)( a| per| each| every)?[ /-](day|daily)|tid|tds|"
    r"(every |q)(8|eight) ?h\w*|"
    r"breakfast, lunch,? and (dinner|supper)|(each|every|all) meals?|(before|at) meal(time)?s",
    "four times daily": r"((four|4) times|4x)( a| per| each| every)?[ /-](day|daily)|qid|(every |q)(6|six) ?h\w*",
    "with meals": "with meals",
    "once daily": r"(once( a| per)? )?daily|((once|(one|1) +time|1x) ?)?(?<!in )(?<!for )"
    r"((a|per|every|each) |/)day|"
    r"q ?(d|day|daily|hs|am|pm|24 ?h\w*)|o\.?d|"
    r"(every|each) (day|morning|evening|night|24 ?h\w*)|nightly|at bedtime",
    "as needed": r"(as|when|if) (needed|required)|prn",
    "six times daily": r"(every |q)(4|four) ?h\w*",
    "weekly": r"(once )?weekly|(once (a|per)|every|each) week",
    "another frequency": r"(every|q) ?(\w+ ?)?(h|hrs?|hours?|min\w*)|\w+ times (a|per|each|every|daily)|"
    r"(every|each) (other \w+|\w+ (days|weeks)|week|month)|alternate days|(once|twice) (a|per) (week|month)|"
    r"(every|each|on) (mon|tues|wednes|thurs|fri|satur|sun)days?|(?<=meq | mg |its )x ?[2-9](?![.\d]| ?=)|(two|"
    r"three|four) daily|sliding scale|qod|hourly|weekly|monthly|"
    r"continu(ous|al)\w*|per meal|before and after|\d-\d-\d|(?<=meq | mg )\u00d7 ?[2-9](?![.\d]| ?=)",
    "once": r"(?<!at )once(?! (every|each|in the|at (bed|night)|nightly|the|s?he|it|her|his|results?|labs?)\b)|"
    r"(one|1).(time|dose)|single dose(?! of \d+ ?mg (each|every|daily))|x ?1",
}
